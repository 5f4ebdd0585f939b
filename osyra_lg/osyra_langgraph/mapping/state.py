"""Custom state: every field of a checkpoint but its messages."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from osyra_langgraph.mapping.values import byte_length, equal, to_json
from osyra_langgraph.ome.model import Gap, digest

MAX_FIELD_BYTES_IN_CLAIM = 65_536
_SMALL_FIELD_BYTES = 4096
_MAX_STATE_BYTES_IN_CLAIM = 1 << 20
_MAX_STATE_BYTES_IN_RECORD = 8 << 20


class Field(NamedTuple):
    version: Any
    value: Any
    json: str
    size: int
    # Kept for a large field, whose every claim names it. Others seldom need theirs.
    kept_digest: str | None
    known: bool = True

    @property
    def digest(self) -> str:
        return _digest_of(self.json) if self.kept_digest is None else self.kept_digest


# A delta channel between snapshots, whose reducer we were not given.
UNKNOWN_FIELD = Field(None, None, '{"omitted": "unknown reducer"}', 0, "", known=False)


def read_field(value: Any, version: Any, before: Field | None) -> Field:
    if before and version is not None and version == before.version and equal(value, before.value):
        # Keeping the newer object makes the next comparison one of identity.
        return before if value is before.value else before._replace(value=value)
    text = to_json(value)
    if before and before.json == text:
        return before._replace(version=version, value=value)
    size = byte_length(text)
    kept_digest = _digest_of(text) if size > _SMALL_FIELD_BYTES else None
    return Field(version, value, text, size, kept_digest)


def state_for_claims(fields: dict[str, Field]) -> dict[str, str]:
    if not fields:
        return {}
    left_out = _over_budget(fields, MAX_FIELD_BYTES_IN_CLAIM, _MAX_STATE_BYTES_IN_CLAIM)
    return {
        name: _stand_in(fields[name]) if name in left_out else fields[name].json
        for name in _in_order(fields)
    }


def state_changes(
    fields: dict[str, Field], before: dict[str, Field]
) -> tuple[dict[str, str | None], list[Gap]]:
    changed = {
        name: field
        for name, field in fields.items()
        if name not in before or before[name].json != field.json
    }
    gone = before.keys() - fields.keys()
    if not changed and not gone:
        return {}, []
    changes: dict[str, str | None] = dict.fromkeys(_in_order([*changed, *gone]))
    gaps: list[Gap] = []
    left_out = _over_budget(changed, _MAX_STATE_BYTES_IN_RECORD, _MAX_STATE_BYTES_IN_RECORD)
    for name, field in sorted(changed.items()):
        changes[name] = _stand_in(field) if name in left_out else field.json
        if name in left_out or not field.known:
            reason = "oversized" if field.known else "unknown reducer"
            gaps.append(
                {"size": field.size, "field": name, "digest": field.digest, "reason": reason}
            )
    return changes, gaps


def _digest_of(text: str) -> str:
    return digest(text.encode()).hex()


def _in_order(names: Iterable[str]) -> list[str]:
    """DAG-CBOR's: by length, then by bytes."""
    return sorted(sorted(names), key=byte_length)


def _over_budget(fields: dict[str, Field], each: int, total: int) -> set[str]:
    """The fields to leave out, keeping the smallest."""
    left_out = set()
    for size, name in sorted((field.size, name) for name, field in fields.items()):
        total -= size
        if size > each or total < 0:
            left_out.add(name)
    return left_out


def _stand_in(field: Field) -> str:
    return json.dumps({"digest": field.digest, "omitted": "oversized", "size": field.size})
