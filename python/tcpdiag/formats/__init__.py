"""Files in, a `Trace` out: our recordings, packet captures and other tools' output."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tcpdiag.model.errors import InputError
from tcpdiag.model.filters import Filters
from tcpdiag.model.trace import Trace

if TYPE_CHECKING:
    from tcpdiag.formats.dispatch import Input

__all__ = ["load", "load_all"]

_NO_FILTERS = Filters()


def load_all(
    path: Input, span: tuple[float, float] | None = None, filters: Filters = _NO_FILTERS
) -> list[Trace]:
    """Read a file of any kind that tcpdiag knows, compressed or not, or a history. `-` is stdin.

    Gives a trace for each tool whose output is in it. `span`, in seconds since the trace began,
    and `filters` say where a reader should spend its memory; `model.select` does the cutting.
    """
    # Late, so that a recorder does not pay for the readers.
    from tcpdiag.formats.dispatch import read_input
    from tcpdiag.formats.histories import one_history

    return read_input(one_history([path]) if isinstance(path, str) else path, span, filters)


def load(
    path: Input, span: tuple[float, float] | None = None, filters: Filters = _NO_FILTERS
) -> Trace:
    """As `load_all`, for what one tool wrote."""
    trace, *others = load_all(path, span, filters)
    if others:
        raise InputError(f"{path} holds the output of several tools; save each to its own file")
    return trace
