"""Checks the whole form of a decoded entry, so that no later reader has to."""

from types import NoneType
from typing import Any

from osyra_langgraph.errors import FormatError

# A record of a few bytes could otherwise ask for a list that fills the memory.
MAX_MESSAGES = 1_000_000

_Types = dict[str, tuple[type, ...]]
_TEXT, _NUMBER, _TEXT_OR_NULL = (str,), (int,), (str, NoneType)
_SCALAR = (str, int, bool, NoneType)

_ENTRY: _Types = {"type": _TEXT, "key": _TEXT, "tag": _TEXT, "observed_at": _NUMBER}
_CLAIM: _Types = {**_ENTRY, "body": _TEXT, "metadata": (dict,)}
_OPTIONAL_IN_CLAIM: _Types = {"external_id": _TEXT}
_METADATA: _Types = {
    **dict.fromkeys(("role", "status", "tool_call_id", "checkpoint_ns", "checkpoint_id"), _TEXT),
    **dict.fromkeys(("message_seq", "tool_call_index"), _NUMBER),
    "source_state": (dict,),
}
_RECORD: _Types = {
    **_ENTRY,
    "checkpoint_ns": _TEXT,
    "checkpoint_id": _TEXT,
    "parent_checkpoint_id": _TEXT_OR_NULL,
    "step": (int, NoneType),
    "source": _TEXT_OR_NULL,
    "base": (list, NoneType),
    "messages": (list,),
    "gaps": (list,),
    "state": (dict,),
}
_GAP: _Types = {"reason": _TEXT, "size": _NUMBER, "digest": _TEXT}
_OPTIONAL_IN_GAP: _Types = {
    **dict.fromkeys(("field", "key", "role", "external_id", "tool_call_id"), _TEXT),
    "message_seq": _NUMBER,
}


def check_claim(claim: dict[Any, Any]) -> None:
    _check_fields("a claim", claim, _CLAIM, _OPTIONAL_IN_CLAIM)
    metadata = claim["metadata"]
    _check_mapping("a claim's metadata", metadata, _METADATA, _SCALAR)
    _check_mapping("a claim's source_state", metadata.get("source_state", {}), {}, _TEXT)


def check_record(record: dict[Any, Any]) -> None:
    _check_fields("a record", record, _RECORD, {})
    _check_mapping("a record's state", record["state"], {}, _TEXT_OR_NULL)
    if record["base"] is not None and [*map(type, record["base"])] != [str, str]:
        raise FormatError("the base of a record is not a namespace and an id")
    for gap in record["gaps"]:
        _check_fields("a gap", gap, _GAP, _OPTIONAL_IN_GAP)
    if message_count(record) > MAX_MESSAGES:
        raise FormatError(f"a record lists more than {MAX_MESSAGES:,} messages")


def message_count(record: Any) -> int:
    return sum(map(_messages_in, record["messages"]))


def _messages_in(step: Any) -> int:
    kinds = {*map(type, step)} if type(step) is list else None
    if kinds == {str}:
        return 1
    if kinds == {int} and len(step) == 2 and 0 <= step[0] <= step[1]:
        return int(step[1] - step[0])
    raise FormatError("the messages of a record hold something that is neither a range nor keys")


def _check_fields(what: str, value: Any, required: _Types, optional: _Types) -> None:
    if type(value) is not dict:
        raise FormatError(f"{what} is not a map")
    if not value.keys() >= required.keys():
        raise FormatError(f"{what} has no {min(required.keys() - value.keys())}")
    for name, field in value.items():
        if type(field) not in (required.get(name) or optional.get(name, ())):
            raise FormatError(f"the field {name!r:.80} of {what} is unknown or has the wrong type")


def _check_mapping(
    what: str, value: dict[Any, Any], known: _Types, others: tuple[type, ...]
) -> None:
    for name, field in value.items():
        if type(name) is not str or type(field) not in known.get(name, others):
            raise FormatError(f"the field {name!r:.80} of {what} has the wrong type")
