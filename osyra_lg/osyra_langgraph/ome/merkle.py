"""The Merkle tree of RFC 9162 over entry digests: roots, and proofs of inclusion."""

from collections.abc import Sequence
from hashlib import sha256


def root(digests: Sequence[bytes]) -> bytes:
    if len(digests) <= 1:
        return sha256(b"\x00" + digests[0] if digests else b"").digest()
    split = _split(len(digests))
    return _join(root(digests[:split]), root(digests[split:]))


def path(digests: Sequence[bytes], index: int) -> list[bytes]:
    """The sibling hashes from leaf `index` up to the root."""
    if len(digests) == 1:
        return []
    split = _split(len(digests))
    if index < split:
        return [*path(digests[:split], index), root(digests[split:])]
    return [*path(digests[split:], index - split), root(digests[:split])]


def is_included(
    digest: bytes, index: int, siblings: Sequence[bytes], size: int, root_hash: bytes
) -> bool:
    reached = _climb(digest, index, siblings, size) if 0 <= index < size else b""
    return bool(reached) and reached == root_hash


def _climb(digest: bytes, index: int, siblings: Sequence[bytes], size: int) -> bytes:
    if size == 1 or not siblings:
        return root([digest]) if size == 1 and not siblings else b""
    split = _split(size)
    *lower, top = siblings
    if index < split:
        below = _climb(digest, index, lower, split)
        return below and _join(below, top)
    below = _climb(digest, index - split, lower, size - split)
    return below and _join(top, below)


def _split(size: int) -> int:
    """The largest power of two below `size`."""
    return 1 << (size - 1).bit_length() - 1


def _join(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()
