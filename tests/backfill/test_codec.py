import pickle
from contextlib import suppress

import ormsgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from osyra_langgraph.backfill.stores.codec import Codec
from osyra_langgraph.errors import UnreadableError
from osyra_langgraph.mapping.serialized import Decoder

seeded = settings(derandomize=True, deadline=None, max_examples=150)
dumps = JsonPlusSerializer().dumps_typed
ITEMS = [HumanMessage("a", id="1"), AIMessage("messages", id="2"), "messages", ["user", "x"], 1.5]
lists = st.lists(st.sampled_from(ITEMS), max_size=20)


@seeded
@given(st.lists(st.tuples(st.booleans(), lists, st.sampled_from([None, {"messages": ITEMS}, "x"]))))
def test_reusing_the_previous_list_never_changes_the_result(steps):
    whole, alone, messages = Codec(), Codec(), []
    for appends, items, decoy in steps:
        messages = messages + items if appends else items
        blob = dumps({"channel_values": {"decoy": decoy, "messages": messages}, "v": 4})
        assert whole.checkpoint(*blob, "") == Decoder().loads(*blob)
        assert alone.channel(*dumps(messages), "", "messages") == Decoder().loads(*dumps(messages))


@seeded
@given(st.data())
def test_a_damaged_blob_gives_a_value_or_a_clear_error(data):
    kind, blob = dumps({"channel_values": {"messages": ITEMS}})
    codec = Codec()
    codec.checkpoint(kind, blob, "")
    place = data.draw(st.integers(0, len(blob) - 1))
    with pytest.raises(UnreadableError):
        Codec().checkpoint(kind, blob[:place], "")
    tampered = blob[:place] + data.draw(st.binary(min_size=1, max_size=4)) + blob[place + 1 :]
    results = []
    for decode in (
        lambda: codec.checkpoint(kind, tampered, ""),
        lambda: Decoder().loads(kind, tampered),
    ):
        with suppress(UnreadableError):
            results.append(repr(decode()))
    assert len(results) != 1
    assert len(set(results)) <= 1


def nested_objects(depth):
    blob = b"\x01"
    for _ in range(depth):
        blob = ormsgpack.packb(ormsgpack.Ext(0, b"\x93\xa1m\xa1n" + b"\x91" * 1000 + blob))
    return blob


@pytest.mark.parametrize(
    ("kind", "blob"),
    [
        ("msgpack", b"\x91" * 100_000),
        ("msgpack", b"\xdd\xff\xff\xff\xff"),
        ("msgpack", nested_objects(200)),
        ("json", b"[" * 100_000),
        ("yaml", b"a: 1"),
        (None, None),
    ],
    ids=lambda value: str(value)[:12],
)
def test_deep_huge_and_unknown_blobs_are_refused(kind, blob):
    with pytest.raises(UnreadableError):
        Codec().channel(kind, blob, "", "messages")


def test_nothing_that_a_store_names_is_called(tmp_path):
    class Planted:
        def __reduce__(self):
            return open, (str(tmp_path / "opened"), "w")

    with pytest.raises(UnreadableError, match="pickled"):
        Codec().value("pickle", pickle.dumps(Planted()))
    arguments = [str(tmp_path / "opened"), "w"]
    blob = ormsgpack.packb(ormsgpack.Ext(1, ormsgpack.packb(["builtins", "open", arguments])))
    assert Codec().value("msgpack", blob) == arguments
    assert not list(tmp_path.iterdir())
