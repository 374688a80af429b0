"""Which fields of the model can hold text, as their types say."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from tcpdiag.model.series import Series

_WITHOUT_TEXT = (int, float, NoneType, Enum, Series)


@cache
def text_fields(record: type) -> tuple[str, ...]:
    """Those that hold text themselves, or anything else that is not known to be free of it."""
    return tuple(
        name for name, leaves in _leaves_of(record).items() if not all(map(is_dataclass, leaves))
    )


@cache
def record_fields(record: type) -> tuple[str, ...]:
    """Those that hold only other records, in which there is text."""
    return tuple(
        name
        for name, leaves in _leaves_of(record).items()
        if name not in text_fields(record)
        and any(text_fields(leaf) or record_fields(leaf) for leaf in leaves)
    )


def records_within(record: type) -> set[type]:
    leaves = {leaf for found in _leaves_of(record).values() for leaf in found}
    return {record}.union(*(records_within(leaf) for leaf in leaves if is_dataclass(leaf)))


def _leaves_of(record: type) -> dict[str, list[type]]:
    hints = get_type_hints(record)
    return {field.name: list(_leaves(hints[field.name])) for field in fields(record)}


def _leaves(hint: Any) -> Iterator[type]:
    if get_origin(hint) is Literal or hint is Ellipsis:
        return
    if get_origin(hint):
        for argument in get_args(hint):
            yield from _leaves(argument)
    elif not (isinstance(hint, type) and issubclass(hint, _WITHOUT_TEXT)):
        yield hint
