import json

import cbor2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ome.entries import claim, record
from osyra_langgraph.errors import FormatError
from osyra_langgraph.fidelity.reconstruction import RebuiltThread
from osyra_langgraph.ome import merkle, model
from osyra_langgraph.ome.client import StoredEntry

GAP = {"reason": "oversized", "size": 1, "digest": "00", "key": "skipped", "message_seq": 1}
CALL = claim("{}", role="tool:x", message_seq=1, tool_call_index=0, source_state={"a": "1"})
RECORD = record("c1", "c0", [[0, 1], ["skipped", CALL["key"]]], gaps=[GAP], state={"a": "1"})
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=2) | st.binary(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)


def places(value, path=()):
    keys = value if type(value) is dict else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield (*path, key)
        yield from places(value[key], (*path, key))


@settings(derandomize=True, database=None, deadline=None, max_examples=600)
@given(st.sampled_from([p for p in places([CALL, RECORD]) if p[1:]]), VALUES | st.just(...))
def test_an_entry_is_refused_or_can_be_listed_and_rebuilt(path, value):
    target = entries = json.loads(json.dumps([CALL, RECORD]))
    for key in path[:-1]:
        target = target[key]
    if value is ...:
        del target[path[-1]]
    else:
        target[path[-1]] = value
    try:
        call, rebuilt = (model.decode_entry(cbor2.dumps(entry)) for entry in entries)
    except FormatError:
        return
    json.dumps(model.as_json(min(call, CALL, key=model.conversation_order)), allow_nan=False)
    stored = [StoredEntry(entry["key"], "live", entry, b"") for entry in (call, rebuilt)]
    (checkpoint,) = RebuiltThread.of(stored).checkpoints()
    json.dumps(checkpoint.as_json(), allow_nan=False)
    assert model.decode_entry(model.encode(model.shape_of(rebuilt)))["state"] == {}


@pytest.mark.parametrize(
    "entry",
    [
        record("c", messages=[[0, 2**60]]),
        record("c", messages=[[0, 900_000]] * 2),
        record("c", messages=[[]]),
        record("c", messages=[[3, 1]]),
        record("c", base=[""]),
        record("c", gaps=[{}]),
        claim("a", message_seq="1"),
        claim("a", message_seq=10**5000),
        claim("a", note=b"bytes"),
        claim("a", observed_at=-1),
        {**claim("a"), "extra": b"bytes"},
    ],
)
def test_entries_that_would_crash_a_reader_are_refused(entry):
    with pytest.raises(FormatError):
        model.decode_entry(model.encode(entry))


def test_the_merkle_root_matches_the_certificate_transparency_vectors():
    leaves = ["", "00", "10", "2021", "3031", "40414243", "5051525354555657"]
    leaves = [bytes.fromhex(leaf) for leaf in (*leaves, "606162636465666768696a6b6c6d6e6f")]
    assert merkle.root(leaves).hex() == (
        "5dc9da79a70659a9ad559cb701ded9a2ab9d823aad2f4960cfe370eff4604328"
    )


@pytest.mark.parametrize("size", [1, 2, 3, 7, 8, 13])
def test_a_proof_holds_only_for_its_leaf_and_place(size):
    leaves = [bytes([number]) for number in range(size)]
    root = merkle.root(leaves)
    for index, leaf in enumerate(leaves):
        path = merkle.path(leaves, index)
        assert merkle.is_included(leaf, index, path, size, root)
        assert not merkle.is_included(b"other", index, path, size, root)
        assert not merkle.is_included(leaf, index + 1, path, size, root)
        assert not merkle.is_included(leaf, index, [*path, root], size, root)
        assert not merkle.is_included(leaf, index, [*path, root], size, b"")
