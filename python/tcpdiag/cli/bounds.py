"""The options that make `record` keep a history, and bound it."""

from argparse import ArgumentParser, Namespace
from dataclasses import dataclass

from tcpdiag.cli import values
from tcpdiag.cli.output import STDOUT_NAMES
from tcpdiag.model.errors import InputError


@dataclass(frozen=True)
class Bounds:
    """What a run was told. None is for an option that was left out."""

    file_bytes: float | None = None
    file_s: float | None = None
    kept_bytes: float | None = None
    kept_files: float | None = None

    @property
    def rotation(self) -> tuple[float | None, float | None]:
        return self.file_bytes, self.file_s

    @property
    def limits(self) -> tuple[float | None, float | None]:
        return self.kept_bytes, self.kept_files


def add_history_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group(
        "history",
        "With any of these, -o names a folder. It remembers its limits, and gives up\n"
        "its oldest files sooner if the disk is nearly full.",
    )
    for flag, metavar, kind, text in (
        ("--rotate-size", "SIZE", values.size_bytes, "begin a new file at this size (100MB)"),
        ("--rotate-time", "SECONDS", values.duration_s, "begin a new file this often"),
        ("--keep-size", "SIZE", values.size_bytes, "delete the oldest files past this (10GB)"),
        ("--keep-files", "N", values.file_count, "delete the oldest files past this many"),
    ):
        group.add_argument(flag, metavar=metavar, type=kind, help=text)


def bounds_of(args: Namespace) -> Bounds | None:
    bounds = Bounds(args.rotate_size, args.rotate_time, args.keep_size, args.keep_files)
    if bounds == Bounds():
        return None
    if args.output in STDOUT_NAMES or not args.output:
        raise InputError("a history is a folder of files; give -o its name")
    return bounds
