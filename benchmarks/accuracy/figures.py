"""Shares with their uncertainty, and Markdown tables."""

import math
from collections.abc import Iterable, Sequence

NO_CASES = "no cases"
_Z_95 = 1.959964


def wilson(hits: int, total: int) -> tuple[float, float]:
    """The 95% score interval, which stays honest near 0 and 1."""
    z_squared = _Z_95**2
    centre = (hits + z_squared / 2) / (total + z_squared)
    half = _Z_95 * math.sqrt(hits * (total - hits) / total + z_squared / 4) / (total + z_squared)
    return max(centre - half, 0), min(centre + half, 1)


def share(outcomes: Iterable[bool]) -> str:
    flags = list(outcomes)
    if not flags:
        return NO_CASES
    low, high = wilson(sum(flags), len(flags))
    return f"{sum(flags) / len(flags):.1%} ({sum(flags)}/{len(flags)}; {low:.1%} to {high:.1%})"


def table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
