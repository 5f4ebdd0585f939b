"""The two kinds of entry that OME keeps, claims and checkpoint records, and their encoding."""

import hashlib
import json
import math
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict, TypeGuard, cast

import cbor2

from osyra_langgraph.errors import FormatError
from osyra_langgraph.ome.validation import check_claim, check_record

OBSERVATION: Literal["memory.observation"] = "memory.observation"
FACT: Literal["memory.fact"] = "memory.fact"
CHECKPOINT: Literal["memory.checkpoint"] = "memory.checkpoint"

MAX_BODY_BYTES = 65_536
MAX_REQUEST_BYTES = 16 << 20
MAX_ENTRY_BYTES = 15 << 20
LINK_TAG = 42
_MAX_DEPTH = 8

ERASURE = "gdpr_erasure"
REASONS = ("adapter_rollback", "backfill_rollback", ERASURE)

Status: TypeAlias = Literal["live", "rolled_back", "erased"]


class ClaimMetadata(TypedDict, total=False):
    source: str
    role: str
    deployment_id: str
    thread_id: str
    checkpoint_ns: str
    checkpoint_id: str
    parent_checkpoint_id: str
    message_seq: int
    tool_call_id: str
    tool_call_index: int
    status: str
    # Each field as JSON text, so that unchanged state is serialized once.
    source_state: dict[str, str]


class Claim(TypedDict):
    type: Literal["memory.observation", "memory.fact"]
    key: str
    external_id: NotRequired[str]
    body: str
    tag: str
    observed_at: int
    metadata: ClaimMetadata


class Gap(TypedDict):
    """Something that was left out: a body, a content block or a custom field."""

    reason: str
    size: int
    digest: str
    field: NotRequired[str]
    message_seq: NotRequired[int]
    # Only a body has a key: that of the claim it would have been.
    key: NotRequired[str]
    role: NotRequired[str]
    external_id: NotRequired[str]
    tool_call_id: NotRequired[str]


class Record(TypedDict):
    """How one checkpoint derives from its `base`."""

    type: Literal["memory.checkpoint"]
    key: str
    tag: str
    observed_at: int
    checkpoint_ns: str
    checkpoint_id: str
    parent_checkpoint_id: str | None
    step: int | None
    source: str | None
    # [namespace, id] of the parent or, where a subgraph starts, of the checkpoint around it.
    base: list[str] | None
    # In order: [start, stop] keeps a range of the base; [key, ...] adds a message and its calls.
    messages: list[list[int] | list[str]]
    gaps: list[Gap]
    # The custom fields that changed, as JSON text; None for one that went away.
    state: dict[str, str | None]


Entry: TypeAlias = Claim | Record


class _OnlyLinks(dict[int, Any]):
    """DAG-CBOR has one tag. Given any other, cbor2 would build a regex, a huge number or more."""

    def __missing__(self, tag: int) -> Any:
        return _refuse_tag


def _refuse_tag(*_: object) -> None:
    raise cbor2.CBORDecodeError("it has a tag that is not a link")


_TAG_DECODERS = _OnlyLinks({LINK_TAG: lambda value, _: cbor2.CBORTag(LINK_TAG, value)})


def is_record(entry: Entry) -> TypeGuard[Record]:
    return entry["type"] == CHECKPOINT


def is_claim(entry: Entry) -> TypeGuard[Claim]:
    return entry["type"] != CHECKPOINT


def digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=32).digest()


def key_of(*parts: str | int | None) -> str:
    """The identity under which OME removes duplicates within a tag."""
    return hashlib.blake2b(cbor2.dumps(parts), digest_size=16).hexdigest()


def encode(value: object) -> bytes:
    # Canonical CBOR is DAG-CBOR as long as it holds no float, and our blocks hold none.
    return cbor2.dumps(value, canonical=True)


def encode_ordered(entry: Entry) -> bytes:
    """What `encode` gives, six times as fast, for an entry whose keys are in order already."""
    return cbor2.dumps(entry)


def decode(data: bytes) -> Any:
    try:
        return cbor2.loads(
            data,
            semantic_decoders=_TAG_DECODERS,
            max_depth=_MAX_DEPTH,
            allow_indefinite=False,
            allow_duplicate_keys=False,
            strict_hashable_types=True,
            value_sharing=False,
        )
    except cbor2.CBORError as error:
        raise FormatError(f"not valid DAG-CBOR: {error}") from None


def decode_entry(data: bytes) -> Entry:
    entry = decode(data)
    kind = entry.get("type") if isinstance(entry, dict) else None
    if kind not in (OBSERVATION, FACT, CHECKPOINT):
        raise FormatError("neither a claim nor a checkpoint record")
    (check_record if kind == CHECKPOINT else check_claim)(entry)
    if not 0 <= entry["observed_at"] < 2**63:
        raise FormatError(f"the observed_at of a {kind} is out of range")
    return cast(Entry, entry)


def shape_of(record: Record) -> Record:
    """What a tombstone leaves of a record: enough for later checkpoints to resolve."""
    return {**record, "tag": "", "gaps": [], "state": {}}


def json_value(text: str) -> Any:
    """The value in `text`, or the text itself if it is not strict JSON: OME does not check."""
    try:
        return json.loads(text, parse_constant=_finite, parse_float=_finite)
    except (ValueError, RecursionError):
        return text


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError(number)
    return value


def as_json(claim: Claim) -> dict[str, Any]:
    """A claim as users see it, with its custom state as values."""
    metadata: dict[str, Any] = dict(claim["metadata"])
    if state := metadata.get("source_state"):
        metadata["source_state"] = {name: json_value(text) for name, text in state.items()}
    return {**claim, "metadata": metadata}


def conversation_order(claim: Claim) -> tuple[str, int, int, int]:
    """Sort key that puts one tag's claims in the order in which they were introduced."""
    metadata = claim["metadata"]
    return (
        metadata.get("checkpoint_id", ""),
        metadata.get("message_seq", 0),
        metadata.get("tool_call_index", -1),
        claim["observed_at"],
    )
