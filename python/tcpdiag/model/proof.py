"""The series or bars from which a doubter can check a finding. A view draws any of them alike."""

from dataclasses import dataclass, field

from tcpdiag.model.series import Floats


@dataclass(frozen=True, slots=True)
class Bar:
    label: str
    value: float
    note: str
    is_marked: bool


@dataclass(frozen=True, eq=False, slots=True)
class Proof:
    """It holds no name or address, so masking has nothing to hide in it."""

    title: str
    unit: str  # "b/s", "B", "ms", "s", "%" or ""
    caption: str  # how to read it
    times_s: Floats | None = None  # on the report's clock
    lines: dict[str, Floats] = field(default_factory=dict)  # the first is what was measured
    dots: dict[str, Floats] = field(default_factory=dict)  # NaN where there is none
    levels: dict[str, float] = field(default_factory=dict)  # to hold the lines against
    bars: list[Bar] = field(default_factory=list)
