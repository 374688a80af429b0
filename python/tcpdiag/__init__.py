"""tcpdiag says why a TCP transfer is slow. The names in `__all__` are its whole public API."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tcpdiag.api import Capture, Episode, Finding, Report, Share, Transfer, diagnose, load
    from tcpdiag.model.errors import TcpdiagError

__all__ = [
    "Capture",
    "Episode",
    "Finding",
    "Report",
    "Share",
    "TcpdiagError",
    "Transfer",
    "diagnose",
    "load",
]

if not TYPE_CHECKING:  # where it would make every misspelt name look valid

    def __getattr__(name: str) -> object:
        """Imports on first use, so that the command does not wait for NumPy."""
        if name not in __all__:
            raise AttributeError(f"module 'tcpdiag' has no attribute {name!r}")
        from tcpdiag import api

        return getattr(api, name)


def __dir__() -> list[str]:
    return __all__
