"""Compares what OME holds with what a store gives."""

import time

from osyra_langgraph.backfill.stores.saver import SaverStore
from osyra_langgraph.backfill.walker import walk
from osyra_langgraph.fidelity.verification.comparison import Rules, compare_thread
from osyra_langgraph.mapping.options import MappingOptions
from osyra_langgraph.ome.model import encode, encode_ordered

OPTIONS = MappingOptions("test")


def walked(store, thread_id="t", options=OPTIONS):
    """Claims and records by key; of two with one key, the first, as in OME."""
    entries = {}
    with store.thread(thread_id) as thread:
        for _, mapped in walk(thread_id, thread, options):
            for entry in (*mapped.claims, mapped.record):
                assert encode_ordered(entry) == encode(entry)
                entries.setdefault(entry["key"], entry)
    return entries


def in_ome(client, thread_id="t", options=OPTIONS):
    return {stored.key: stored.entry for stored in client.entries(options.tag(thread_id))}


def bodies(client, thread_id="t"):
    return [claim["body"] for claim in client.claims(OPTIONS.tag(thread_id))]


def assert_mirrored(client, inner, thread_id="t", options=OPTIONS):
    expected = walked(SaverStore(inner), thread_id, options)
    assert expected
    assert in_ome(client, thread_id, options) == expected


def assert_as_the_oracle_says(client, inner, thread_id):
    result = compare_thread(SaverStore(inner), client, thread_id, Rules(OPTIONS))
    assert result.mismatches == []
    assert result.matching == len(result.states) > 0


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
