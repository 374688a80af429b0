"""Quantities as people read them. Prefixes are decimal."""

# Ethernet's payload with timestamps, for sources that show no MSS.
USUAL_MSS_BYTES = 1448


def _scaled(value: float, units: tuple[str, ...]) -> str:
    for unit in units:
        if abs(value) < 999.5 or unit == units[-1]:
            break
        value /= 1000
    return f"{significant(value)} {unit}"


def significant(value: float) -> str:
    """Three significant digits, without an exponent."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:.0f}" if abs(rounded) >= 100 else f"{rounded:.10f}".rstrip("0").rstrip(".")


def format_rate(bps: float) -> str:
    return _scaled(bps, ("b/s", "kb/s", "Mb/s", "Gb/s", "Tb/s"))


def format_bytes(count: float) -> str:
    return _scaled(count, ("B", "KB", "MB", "GB", "TB", "PB"))


def format_seconds(seconds: float) -> str:
    if abs(seconds) < 0.9995:
        return f"{significant(seconds * 1000)} ms"
    if seconds < 600:
        return f"{significant(seconds)} s"
    if seconds < 7200:
        return f"{significant(seconds / 60)} min"
    return f"{significant(seconds / 3600)} h"


def format_share(share: float) -> str:
    return f"{significant(float(f'{share * 100:.2g}'))}%"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
