"""Claims that someone writes out, as opposed to those that the mapper derives."""

import json
import time
import uuid
from typing import Any, cast
from unicodedata import normalize

from osyra_langgraph.errors import FormatError
from osyra_langgraph.ome.model import FACT, OBSERVATION, Claim, decode_entry, encode, key_of


def claim_from_json(fields: dict[str, Any]) -> Claim:
    """The inverse of `as_json`. Only `tag` and `body` are needed."""
    given = {name: value for name, value in fields.items() if value is not None}
    defaults = {"type": OBSERVATION, "observed_at": time.time_ns() // 1_000_000, "metadata": {}}
    draft: dict[str, Any] = {**defaults, "key": "", **given}
    if draft["type"] not in (OBSERVATION, FACT):
        raise FormatError(f"the type of a claim must be {OBSERVATION} or {FACT}")
    metadata = draft["metadata"]
    if isinstance(metadata, dict) and isinstance(state := metadata.get("source_state"), dict):
        texts = {name: json.dumps(value, sort_keys=True) for name, value in state.items()}
        draft["metadata"] = {**metadata, "source_state": texts}
    try:
        claim = cast(Claim, decode_entry(encode(draft)))
    except UnicodeError:
        raise FormatError("the claim holds text that is not valid Unicode") from None
    claim["body"] = normalize("NFC", claim["body"])
    claim["key"] = claim["key"] or _key(claim)
    return claim


def _key(claim: Claim) -> str:
    """With an id, the key that the mapper gives; without one, every claim is a new one."""
    if not claim.get("external_id"):
        return key_of(uuid.uuid4().hex)
    metadata = claim["metadata"]
    role, call_id = metadata.get("role"), metadata.get("tool_call_id")
    return key_of(claim["external_id"], role, call_id, claim["body"])
