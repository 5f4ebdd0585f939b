"""Copies of what messages were read from, to recognize them again with one native comparison."""

from gc import get_referents
from typing import Any, NamedTuple

from osyra_langgraph.mapping.messages import NESTED_FIELDS
from osyra_langgraph.mapping.values import equal

# Shared, so that comparing a long list touches less memory.
_NO_ITEMS: dict[type, Any] = {dict: {}, list: []}


class Originals(NamedTuple):
    """They may outnumber a conversation's messages, since the ones that follow it share them."""

    copies: list[Any]
    # The field values of live copies, end to end, which touch far less memory to compare.
    values: list[Any]

    def match(self, items: list[Any], count: int) -> bool:
        """Whether the first `count` of the live `items` are surely unchanged."""
        is_whole = count == len(self.copies)
        try:
            fields = [item.__dict__ for item in items]
        except AttributeError:
            fields = [getattr(item, "__dict__", item) for item in items]
        else:
            del fields[count:]
            # A message's class fixes its keys. Should Python list less than every value, or in
            # another order, this comparison fails and only time is lost.
            values = get_referents(*fields)
            if equal(values, self.values if is_whole else self.values[: len(values) or None]):
                return True
        return equal(fields[:count], self.copies[:count])

    def extended(self, count: int, new: list[Any], live: bool) -> "Originals":
        """The first `count`, then `new`: in place, unless another child has got there first."""
        copies, values = self if count else ([], [])
        copies += new
        if len(copies) != count + len(new):
            return NO_ORIGINALS.extended(0, copies[:count] + new, live)
        if live:
            for copy in new:
                values += copy.values() if type(copy) is dict else (copy,)
        return self if count else Originals(copies, values)


NO_ORIGINALS = Originals([], [])


def comparable(item: Any) -> Any:
    return item if isinstance(item, dict) else getattr(item, "__dict__", None) or item


def frozen(item: Any) -> Any:
    """A copy that stays equal to `comparable(item)` only while that gives the same claims."""
    fields = comparable(item)
    if not isinstance(fields, dict):
        return _deep_frozen(fields)
    copy = {**fields}
    if "content" not in copy:
        return _deep_frozen(copy)
    for name in NESTED_FIELDS:
        if type(value := copy.get(name, "")) is not str:
            is_empty = type(value) in _NO_ITEMS and not value
            copy[name] = _NO_ITEMS[type(value)] if is_empty else _deep_frozen(value)
    return copy


class _Exactly:
    """A number that, as in JSON, differs from an equal one that is written otherwise: 1, 1.0."""

    __slots__ = ("number",)

    def __init__(self, number: float) -> None:
        self.number = number

    def __eq__(self, other: object) -> bool:
        return other is self.number or repr(other) == repr(self.number)


def _deep_frozen(value: Any) -> Any:
    kind = type(value)
    if kind is str or value is None or kind is bytes:
        return value
    if kind is dict:
        return {key: _deep_frozen(item) for key, item in value.items()}
    if kind is list or kind is tuple:
        return kind(map(_deep_frozen, value))
    # An unknown object may change unseen; what equals nothing is read again each time.
    return _Exactly(value) if kind in (int, float, bool) else object()
