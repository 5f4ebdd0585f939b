"""`.ome` bundles: CARv1 files whose signed root block links to one block for each entry."""

from base64 import b32encode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from cbor2 import CBORTag

from osyra_langgraph.errors import FormatError
from osyra_langgraph.ome.model import (
    LINK_TAG,
    MAX_REQUEST_BYTES,
    Entry,
    decode,
    decode_entry,
    digest,
    encode,
)
from osyra_langgraph.ome.settings import Identity
from osyra_langgraph.ome.signing import is_valid, statement

FORMAT_VERSION = 1
# The section's length and CID, and the root's link to it.
BYTES_PER_ENTRY = 85
# CIDv1, dag-cbor, blake2b-256, 32 bytes.
_CID_PREFIX = bytes.fromhex("0171a0e40220")
_CID_BYTES = len(_CID_PREFIX) + 32
_MANIFEST_FIELDS = {
    "workspace_id": str,
    "signer_did": str,
    "public_key": bytes,
    "signature": bytes,
    "entries": list,
}


class Draft(NamedTuple):
    """A bundle's entries, hashed and framed. Workers make these; only the signer finishes one."""

    cids: list[bytes]
    sections: bytes


@dataclass(frozen=True)
class Bundle:
    cid: str
    workspace_id: str
    signer_did: str
    public_key: bytes
    entries: list[tuple[Entry, bytes]]


def draft(entries: Sequence[bytes]) -> Draft:
    cids = [_CID_PREFIX + digest(data) for data in entries]
    return Draft(cids, b"".join(map(_section, cids, entries)))


def seal(content: Draft, identity: Identity) -> tuple[str, bytes]:
    """The CID and bytes of the signed bundle. The same input and key give the same bytes."""
    manifest = {
        "format": FORMAT_VERSION,
        "workspace_id": identity.workspace_id,
        "signer_did": identity.signer_did,
        "public_key": identity.signer.public_key,
        "entries": [_link(cid) for cid in content.cids],
    }
    root = encode({**manifest, "signature": identity.signer.sign(statement("bundle", manifest))})
    cid = _CID_PREFIX + digest(root)
    header = encode({"roots": [_link(cid)], "version": 1})
    return _cid_text(cid), _section(b"", header) + _section(cid, root) + content.sections


def read_file(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_REQUEST_BYTES + 1)


def cid_of(data: bytes) -> str:
    """Checks only the header and the root."""
    return _cid_text(_opened(data)[0])


def tag_of(data: bytes) -> str | None:
    """That of the first entry, if it can be read. Back-fill puts no other in the bundle."""
    try:
        return decode_entry(_block(next(_opened(data)[2], b""))[1])["tag"]
    except FormatError:
        return None


def unseal(data: bytes) -> Bundle:
    """Check every hash and the signature. Only OME can tell whether the key is the signer's."""
    cid, root, sections = _opened(data)
    manifest = _signed_manifest(root)
    entries: list[tuple[Entry, bytes]] = []
    for link in manifest["entries"]:
        entry_cid, block = _block(next(sections, b""))
        if link != _link(entry_cid):
            raise FormatError(f"block {len(entries) + 1} is not the one that was signed")
        entries.append((decode_entry(block), block))
    if next(sections, None) is not None:
        raise FormatError("the bundle holds blocks that were not signed")
    return Bundle(
        _cid_text(cid),
        manifest["workspace_id"],
        manifest["signer_did"],
        manifest["public_key"],
        entries,
    )


def _opened(data: bytes) -> tuple[bytes, bytes, Iterator[bytes]]:
    """The root's CID and block, and the sections after it."""
    if len(data) > MAX_REQUEST_BYTES:
        raise FormatError(f"the bundle is larger than the limit of {MAX_REQUEST_BYTES:,} bytes")
    sections = _sections(data)
    header = next(sections, b"")
    cid, root = _block(next(sections, b""))
    if header != encode({"roots": [_link(cid)], "version": 1}):
        raise FormatError("the header is not that of a CARv1 file with this root")
    return cid, root, sections


def _signed_manifest(root: bytes) -> dict[str, Any]:
    manifest = decode(root)
    if not isinstance(manifest, dict) or type(manifest.get("format")) is not int:
        raise FormatError("the root block is not a bundle's manifest")
    if manifest["format"] != FORMAT_VERSION:
        raise FormatError(
            f"the bundle has format {manifest['format']} and this release reads format "
            f"{FORMAT_VERSION}; upgrade osyra-langgraph"
        )
    for name, kind in _MANIFEST_FIELDS.items():
        if not isinstance(manifest.get(name), kind):
            raise FormatError(f"the manifest has no valid {name}")
    signature = manifest.pop("signature")
    if not is_valid(manifest["public_key"], signature, statement("bundle", manifest)):
        raise FormatError("the signature does not match the bundle")
    return manifest


def _block(section: bytes) -> tuple[bytes, bytes]:
    if not section:
        raise FormatError("the bundle is truncated")
    cid, block = section[:_CID_BYTES], section[_CID_BYTES:]
    if cid != _CID_PREFIX + digest(block):
        raise FormatError("a block does not match its hash: the file is damaged, or not a bundle")
    return cid, block


def _sections(data: bytes) -> Iterator[bytes]:
    position = 0
    while position < len(data):
        length = 0
        for shift, byte in enumerate(data[position : position + 4]):
            length |= (byte & 0x7F) << 7 * shift
            position += 1
            if byte < 0x80:
                break
        if position + length > len(data):
            raise FormatError("the file is truncated, or not a bundle")
        yield data[position : position + length]
        position += length


def _section(cid: bytes, block: bytes) -> bytes:
    return b"".join((_varint(len(cid) + len(block)), cid, block))


@lru_cache(4096)
def _varint(number: int) -> bytes:
    return (
        bytes([number & 0x7F | 0x80]) + _varint(number >> 7) if number > 0x7F else bytes([number])
    )


def _link(cid: bytes) -> CBORTag:
    return CBORTag(LINK_TAG, b"\x00" + cid)


def _cid_text(cid: bytes) -> str:
    return "b" + b32encode(cid).decode().rstrip("=").lower()
