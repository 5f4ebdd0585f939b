from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Proof(_message.Message):
    __slots__ = ("workspace_id", "signer_did", "signed_at_ns", "signature")
    WORKSPACE_ID_FIELD_NUMBER: _ClassVar[int]
    SIGNER_DID_FIELD_NUMBER: _ClassVar[int]
    SIGNED_AT_NS_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    workspace_id: str
    signer_did: str
    signed_at_ns: int
    signature: bytes
    def __init__(self, workspace_id: _Optional[str] = ..., signer_did: _Optional[str] = ..., signed_at_ns: _Optional[int] = ..., signature: _Optional[bytes] = ...) -> None: ...

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class CreateClaimRequest(_message.Message):
    __slots__ = ("claim",)
    CLAIM_FIELD_NUMBER: _ClassVar[int]
    claim: bytes
    def __init__(self, claim: _Optional[bytes] = ...) -> None: ...

class PutRecordsRequest(_message.Message):
    __slots__ = ("records",)
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    records: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, records: _Optional[_Iterable[bytes]] = ...) -> None: ...

class ImportBundleRequest(_message.Message):
    __slots__ = ("bundle",)
    BUNDLE_FIELD_NUMBER: _ClassVar[int]
    bundle: bytes
    def __init__(self, bundle: _Optional[bytes] = ...) -> None: ...

class Tally(_message.Message):
    __slots__ = ("created", "duplicates", "barred", "conflicts")
    CREATED_FIELD_NUMBER: _ClassVar[int]
    DUPLICATES_FIELD_NUMBER: _ClassVar[int]
    BARRED_FIELD_NUMBER: _ClassVar[int]
    CONFLICTS_FIELD_NUMBER: _ClassVar[int]
    created: int
    duplicates: int
    barred: int
    conflicts: int
    def __init__(self, created: _Optional[int] = ..., duplicates: _Optional[int] = ..., barred: _Optional[int] = ..., conflicts: _Optional[int] = ...) -> None: ...

class TagQuery(_message.Message):
    __slots__ = ("exact", "pattern")
    EXACT_FIELD_NUMBER: _ClassVar[int]
    PATTERN_FIELD_NUMBER: _ClassVar[int]
    exact: str
    pattern: str
    def __init__(self, exact: _Optional[str] = ..., pattern: _Optional[str] = ...) -> None: ...

class ListRequest(_message.Message):
    __slots__ = ("tag", "everything", "page_size", "page_token")
    TAG_FIELD_NUMBER: _ClassVar[int]
    EVERYTHING_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    tag: TagQuery
    everything: bool
    page_size: int
    page_token: str
    def __init__(self, tag: _Optional[_Union[TagQuery, _Mapping]] = ..., everything: bool = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class Page(_message.Message):
    __slots__ = ("entries", "next_page_token")
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[StoredEntry]
    next_page_token: str
    def __init__(self, entries: _Optional[_Iterable[_Union[StoredEntry, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class StoredEntry(_message.Message):
    __slots__ = ("key", "status", "data", "digest")
    KEY_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    key: str
    status: str
    data: bytes
    digest: bytes
    def __init__(self, key: _Optional[str] = ..., status: _Optional[str] = ..., data: _Optional[bytes] = ..., digest: _Optional[bytes] = ...) -> None: ...

class TombstoneRequest(_message.Message):
    __slots__ = ("tag", "bundle_cid", "created_after_ms", "created_before_ms", "signer_did", "reason", "reason_detail", "dry_run")
    TAG_FIELD_NUMBER: _ClassVar[int]
    BUNDLE_CID_FIELD_NUMBER: _ClassVar[int]
    CREATED_AFTER_MS_FIELD_NUMBER: _ClassVar[int]
    CREATED_BEFORE_MS_FIELD_NUMBER: _ClassVar[int]
    SIGNER_DID_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    REASON_DETAIL_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    tag: TagQuery
    bundle_cid: str
    created_after_ms: int
    created_before_ms: int
    signer_did: str
    reason: str
    reason_detail: str
    dry_run: bool
    def __init__(self, tag: _Optional[_Union[TagQuery, _Mapping]] = ..., bundle_cid: _Optional[str] = ..., created_after_ms: _Optional[int] = ..., created_before_ms: _Optional[int] = ..., signer_did: _Optional[str] = ..., reason: _Optional[str] = ..., reason_detail: _Optional[str] = ..., dry_run: bool = ...) -> None: ...

class TombstoneResult(_message.Message):
    __slots__ = ("claims", "claims_kept", "records", "claims_by_signer")
    class ClaimsBySignerEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    CLAIMS_FIELD_NUMBER: _ClassVar[int]
    CLAIMS_KEPT_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    CLAIMS_BY_SIGNER_FIELD_NUMBER: _ClassVar[int]
    claims: int
    claims_kept: int
    records: int
    claims_by_signer: _containers.ScalarMap[str, int]
    def __init__(self, claims: _Optional[int] = ..., claims_kept: _Optional[int] = ..., records: _Optional[int] = ..., claims_by_signer: _Optional[_Mapping[str, int]] = ...) -> None: ...

class AdapterReport(_message.Message):
    __slots__ = ("buffer_id", "buffer_depth", "threads_behind", "rejected", "lost", "step_overhead_p99_ms", "mode", "last_error")
    BUFFER_ID_FIELD_NUMBER: _ClassVar[int]
    BUFFER_DEPTH_FIELD_NUMBER: _ClassVar[int]
    THREADS_BEHIND_FIELD_NUMBER: _ClassVar[int]
    REJECTED_FIELD_NUMBER: _ClassVar[int]
    LOST_FIELD_NUMBER: _ClassVar[int]
    STEP_OVERHEAD_P99_MS_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    LAST_ERROR_FIELD_NUMBER: _ClassVar[int]
    buffer_id: str
    buffer_depth: int
    threads_behind: int
    rejected: int
    lost: int
    step_overhead_p99_ms: float
    mode: str
    last_error: str
    def __init__(self, buffer_id: _Optional[str] = ..., buffer_depth: _Optional[int] = ..., threads_behind: _Optional[int] = ..., rejected: _Optional[int] = ..., lost: _Optional[int] = ..., step_overhead_p99_ms: _Optional[float] = ..., mode: _Optional[str] = ..., last_error: _Optional[str] = ...) -> None: ...

class MetricsRequest(_message.Message):
    __slots__ = ("since_ms",)
    SINCE_MS_FIELD_NUMBER: _ClassVar[int]
    since_ms: int
    def __init__(self, since_ms: _Optional[int] = ...) -> None: ...

class Metrics(_message.Message):
    __slots__ = ("live_claims", "created_by_signer", "imported", "adapters")
    class Adapter(_message.Message):
        __slots__ = ("signer_did", "reported_at_ms", "report")
        SIGNER_DID_FIELD_NUMBER: _ClassVar[int]
        REPORTED_AT_MS_FIELD_NUMBER: _ClassVar[int]
        REPORT_FIELD_NUMBER: _ClassVar[int]
        signer_did: str
        reported_at_ms: int
        report: AdapterReport
        def __init__(self, signer_did: _Optional[str] = ..., reported_at_ms: _Optional[int] = ..., report: _Optional[_Union[AdapterReport, _Mapping]] = ...) -> None: ...
    class CreatedBySignerEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    LIVE_CLAIMS_FIELD_NUMBER: _ClassVar[int]
    CREATED_BY_SIGNER_FIELD_NUMBER: _ClassVar[int]
    IMPORTED_FIELD_NUMBER: _ClassVar[int]
    ADAPTERS_FIELD_NUMBER: _ClassVar[int]
    live_claims: int
    created_by_signer: _containers.ScalarMap[str, int]
    imported: int
    adapters: _containers.RepeatedCompositeFieldContainer[Metrics.Adapter]
    def __init__(self, live_claims: _Optional[int] = ..., created_by_signer: _Optional[_Mapping[str, int]] = ..., imported: _Optional[int] = ..., adapters: _Optional[_Iterable[_Union[Metrics.Adapter, _Mapping]]] = ...) -> None: ...

class SignerRequest(_message.Message):
    __slots__ = ("signer_did",)
    SIGNER_DID_FIELD_NUMBER: _ClassVar[int]
    signer_did: str
    def __init__(self, signer_did: _Optional[str] = ...) -> None: ...

class SignerState(_message.Message):
    __slots__ = ("signer_did", "public_key", "scopes", "grant_expires_at_ms", "proofs_accepted", "proofs_refused", "last_refusal", "key_cache_hits", "key_cache_misses")
    SIGNER_DID_FIELD_NUMBER: _ClassVar[int]
    PUBLIC_KEY_FIELD_NUMBER: _ClassVar[int]
    SCOPES_FIELD_NUMBER: _ClassVar[int]
    GRANT_EXPIRES_AT_MS_FIELD_NUMBER: _ClassVar[int]
    PROOFS_ACCEPTED_FIELD_NUMBER: _ClassVar[int]
    PROOFS_REFUSED_FIELD_NUMBER: _ClassVar[int]
    LAST_REFUSAL_FIELD_NUMBER: _ClassVar[int]
    KEY_CACHE_HITS_FIELD_NUMBER: _ClassVar[int]
    KEY_CACHE_MISSES_FIELD_NUMBER: _ClassVar[int]
    signer_did: str
    public_key: bytes
    scopes: _containers.RepeatedScalarFieldContainer[str]
    grant_expires_at_ms: int
    proofs_accepted: int
    proofs_refused: int
    last_refusal: str
    key_cache_hits: int
    key_cache_misses: int
    def __init__(self, signer_did: _Optional[str] = ..., public_key: _Optional[bytes] = ..., scopes: _Optional[_Iterable[str]] = ..., grant_expires_at_ms: _Optional[int] = ..., proofs_accepted: _Optional[int] = ..., proofs_refused: _Optional[int] = ..., last_refusal: _Optional[str] = ..., key_cache_hits: _Optional[int] = ..., key_cache_misses: _Optional[int] = ...) -> None: ...

class Root(_message.Message):
    __slots__ = ("size", "hash")
    SIZE_FIELD_NUMBER: _ClassVar[int]
    HASH_FIELD_NUMBER: _ClassVar[int]
    size: int
    hash: bytes
    def __init__(self, size: _Optional[int] = ..., hash: _Optional[bytes] = ...) -> None: ...

class InclusionRequest(_message.Message):
    __slots__ = ("digest", "size")
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    digest: bytes
    size: int
    def __init__(self, digest: _Optional[bytes] = ..., size: _Optional[int] = ...) -> None: ...

class InclusionProof(_message.Message):
    __slots__ = ("index", "path")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    index: int
    path: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, index: _Optional[int] = ..., path: _Optional[_Iterable[bytes]] = ...) -> None: ...
