import io

import cbor2
import dag_cbor
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given, settings
from hypothesis import strategies as st
from multiformats import CID, varint

from ome.entries import claim, record
from osyra_langgraph.errors import FormatError
from osyra_langgraph.ome import bundle
from osyra_langgraph.ome.model import MAX_REQUEST_BYTES, decode, digest, encode
from osyra_langgraph.ome.settings import Identity
from osyra_langgraph.ome.signing import KeySigner

IDENTITY = Identity(
    "ws", "did:osyra:test", KeySigner(Ed25519PrivateKey.from_private_bytes(b"k" * 32))
)
ENTRIES = [claim("h\u00e9" * 100, message_seq=300), claim(""), record("c1", "c0", [[0, 1]])]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


def seal(*blocks):
    return bundle.seal(bundle.draft(blocks), IDENTITY)


CID_TEXT, DATA = seal(*map(encode, ENTRIES))


def car_sections(data):
    stream = io.BytesIO(data)
    while stream.tell() < len(data):
        yield stream.read(varint.decode_raw(stream)[0])


def with_root(root):
    """A file whose hashes are all right, around any root block."""
    cid = CID("base32", 1, "dag-cbor", ("blake2b-256", digest(root)))
    sections = [dag_cbor.encode({"roots": [cid], "version": 1}), bytes(cid) + root]
    sections += list(car_sections(DATA))[2:]
    return b"".join(varint.encode(len(section)) + section for section in sections)


def manifest():
    return decode(list(car_sections(DATA))[1][38:])


def test_an_independent_reader_accepts_a_bundle():
    header, *sections = car_sections(DATA)
    blocks = {}
    for section in sections:
        cid, block = CID.decode(section[:38]), section[38:]
        assert (cid.version, cid.codec.name, cid.hashfun.name) == (1, "dag-cbor", "blake2b-256")
        assert cid.hashfun.digest(block) == cid.digest
        blocks[cid] = dag_cbor.decode(block)
        assert dag_cbor.encode(blocks[cid]) == block
    assert dag_cbor.decode(header) == {"version": 1, "roots": [CID.decode(CID_TEXT)]}
    assert [blocks[link] for link in blocks[CID.decode(CID_TEXT)]["entries"]] == ENTRIES
    assert CID_TEXT.startswith("bafy2bzace")


def test_sealing_is_repeatable_and_unsealing_reverses_it():
    assert seal(*map(encode, ENTRIES)) == (CID_TEXT, DATA)
    opened = bundle.unseal(DATA)
    assert opened.cid == bundle.cid_of(DATA) == CID_TEXT
    assert [entry for entry, _ in opened.entries] == ENTRIES


def test_every_truncation_is_refused():
    for length in range(len(DATA)):
        with pytest.raises(FormatError):
            bundle.unseal(DATA[:length])


@pytest.mark.parametrize("mask", [0x01, 0x80])
def test_every_changed_byte_is_refused(mask):
    for place in range(len(DATA)):
        with pytest.raises(FormatError):
            bundle.unseal(DATA[:place] + bytes([DATA[place] ^ mask]) + DATA[place + 1 :])


@seeded
@given(st.integers(0, len(DATA)), st.integers(0, 50), st.binary(max_size=50))
def test_any_splice_is_refused(start, removed, added):
    spliced = DATA[:start] + added + DATA[start + removed :]
    if spliced != DATA:
        with pytest.raises(FormatError):
            bundle.unseal(spliced)


@seeded
@given(
    st.sampled_from([*manifest(), "extra", 7]),
    st.recursive(
        st.none() | st.integers() | st.floats() | st.text(max_size=4) | st.binary(max_size=4),
        lambda inner: st.lists(inner) | st.builds(cbor2.CBORTag, st.integers(0, 300), inner),
        max_leaves=4,
    ),
)
def test_a_manifest_changed_and_hashed_again_is_refused(name, value):
    root = cbor2.dumps({**manifest(), name: value}, canonical=True)
    if root != encode(manifest()):
        with pytest.raises(FormatError):
            bundle.unseal(with_root(root))


def test_entries_cannot_be_reordered_or_added():
    assert with_root(encode(manifest())) == DATA
    first, second = (bundle.draft([encode(entry)]).sections for entry in ENTRIES[:2])
    with pytest.raises(FormatError, match="not the one that was signed"):
        bundle.unseal(DATA.replace(first + second, second + first))
    with pytest.raises(FormatError, match="not signed"):
        bundle.unseal(DATA + first)


@pytest.mark.parametrize("level", [b"\x81", b"\xa1\x61a", b"\xd8\x2a", b"\x9f", b"\xd8\x18"])
@pytest.mark.parametrize("depth", [9, 100_000])
def test_deep_nesting_is_refused(level, depth):
    block = level * depth + b"\x00"
    for data in (seal(block)[1], with_root(block)):
        with pytest.raises(FormatError):
            bundle.unseal(data)


@pytest.mark.parametrize("major", [0x5B, 0x7B, 0x9B, 0xBB])
def test_a_block_that_promises_a_huge_length_is_refused(major):
    with pytest.raises(FormatError):
        bundle.unseal(seal(bytes([major]) + (2**40).to_bytes(8))[1])


def test_an_oversized_file_is_refused_without_reading_it_all(tmp_path):
    with (tmp_path / "huge.ome").open("wb") as file:
        file.truncate(8 * MAX_REQUEST_BYTES)
    data = bundle.read_file(tmp_path / "huge.ome")
    assert len(data) == MAX_REQUEST_BYTES + 1
    with pytest.raises(FormatError, match="larger than the limit"):
        bundle.unseal(data)


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(FormatError, match=r"format 2 .* upgrade"):
        bundle.unseal(with_root(encode({"format": 2, "anything": "else"})))
