"""Compares stored values with a state class's annotations, without building any of its objects."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence, Set
from enum import EnumType
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict

from osyra_langgraph.errors import ConfigurationError
from osyra_langgraph.mapping.values import plain
from osyra_langgraph.specs import resolve

_KINDS = {
    NoneType: "None",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    str: "text",
    list: "a list",
    dict: "an object",
}
# How `plain` spells the floats that JSON lacks.
_NOT_FINITE = ("nan", "inf", "-inf")


def json_kind(value: Any) -> str:
    return _KINDS[type(value)]


def load_schema(spec: str, folder: Path) -> dict[str, Any]:
    try:
        fields = _fields_of(resolve(spec, folder))
    except Exception as error:
        raise ConfigurationError(f"Cannot load the schema {spec}: {error}") from None
    if fields is None:
        raise ConfigurationError(f"{spec} is not a TypedDict, a dataclass or a pydantic model.")
    return fields


def departure(value: Any, annotation: Any, path: str) -> str | None:
    """Where and how `value`, which is JSON data, departs from `annotation`, if it does."""
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        return departure(value, arguments[0], path)
    if origin in (Union, UnionType):
        found = [departure(value, option, path) for option in arguments]
        return None if None in found else found[0]
    if origin is Literal or isinstance(origin, EnumType):
        allowed = plain(list(arguments or annotation))
        return None if value in allowed else f"{path} is not one of the values that it may have"
    if not isinstance(origin, type):
        return None
    try:
        fields = _fields_of(origin)
    except NameError:  # an annotation that only a type checker can resolve
        return None
    if not _has_form(value, origin, fields is not None):
        return f"{path} holds {json_kind(value)}, but the schema says {origin.__name__}"
    parts = _parts(value, origin, arguments, fields, path)
    return next(filter(None, (departure(*part) for part in parts)), None)


def _fields_of(kind: Any) -> dict[str, Any] | None:
    if is_typeddict(kind) or dataclasses.is_dataclass(kind):
        return get_type_hints(kind)
    if hasattr(kind, "model_fields") and not kind.__pydantic_root_model__:
        return {name: field.annotation for name, field in kind.model_fields.items()}
    return None


def _has_form(value: Any, kind: type, has_fields: bool) -> bool:
    """A class whose stored form we do not know accepts anything."""
    if has_fields or kind in (dict, Mapping):
        return type(value) is dict
    if kind in (list, tuple, set, frozenset, Sequence, Set):
        return type(value) is list
    if kind is float:
        return type(value) in (int, float) or value in _NOT_FINITE
    return type(value) is kind or kind not in _KINDS


def _parts(
    value: Any, kind: type, arguments: tuple[Any, ...], fields: dict[str, Any] | None, path: str
) -> Iterable[tuple[Any, Any, str]]:
    """A mapping's keys are the user's data, so its path leaves them out."""
    if fields is not None:
        return [(value[name], fields[name], f"{path}.{name}") for name in fields if name in value]
    if type(value) is dict and len(arguments) == 2:
        return [(item, arguments[1], f"{path}[...]") for item in value.values()]
    if type(value) is list and arguments:
        is_fixed = kind is tuple and arguments[-1] is not ...
        pairs = zip(value, arguments if is_fixed else arguments[:1] * len(value), strict=False)
        return [(item, wanted, f"{path}[{index}]") for index, (item, wanted) in enumerate(pairs)]
    return []
