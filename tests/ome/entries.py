"""Builds claims, records and bundles for the tests of OME and its commands."""

import time

from osyra_langgraph.backfill.source import Source
from osyra_langgraph.backfill.walker import walk
from osyra_langgraph.mapping.options import MappingOptions
from osyra_langgraph.ome import bundle
from osyra_langgraph.ome import ome_pb2 as pb
from osyra_langgraph.ome.model import CHECKPOINT, OBSERVATION, encode, key_of

TAG = "langgraph:prod:thread:one"
LONG_AGO = 1_716_566_400_000


def now_ms():
    return time.time_ns() // 1_000_000


def claim(body, tag=TAG, observed_at=LONG_AGO, **metadata):
    return {
        "type": OBSERVATION,
        "key": key_of(body),
        "external_id": f"id-{body[:40]}",
        "body": body,
        "tag": tag,
        "observed_at": observed_at,
        "metadata": {"role": "human", "thread_id": tag.rpartition(":")[2], **metadata},
    }


def record(checkpoint_id, parent=None, messages=(), tag=TAG, **fields):
    """`messages` holds ranges to keep, and claims to add."""
    return {
        "type": CHECKPOINT,
        "key": key_of(CHECKPOINT, "", checkpoint_id),
        "tag": tag,
        "observed_at": LONG_AGO,
        "checkpoint_ns": "",
        "checkpoint_id": checkpoint_id,
        "parent_checkpoint_id": parent,
        "step": 0,
        "source": "loop",
        "base": ["", parent] if parent else None,
        "messages": [[step["key"]] if isinstance(step, dict) else step for step in messages],
        "gaps": [],
        "state": {},
        **fields,
    }


def sealed(client, *entries):
    """The CID and bytes of a bundle."""
    return bundle.seal(bundle.draft([encode(entry) for entry in entries]), client.identity)


def imported(client, *entries):
    cid, data = sealed(client, *entries)
    client.import_bundle(data)
    return cid


def backfill(client, path):
    with Source.parse(str(path)).open() as store:
        for thread_id in store.thread_ids():
            with store.thread(thread_id) as thread:
                walked = [mapped for _, mapped in walk(thread_id, thread, MappingOptions("prod"))]
            imported(client, *(entry for claims, record in walked for entry in (*claims, record)))


def bodies(client, tag=TAG):
    return sorted(found["body"] for found in client.claims(tag))


def tombstone(client, reason, exact=None, pattern=None, **fields):
    query = pb.TagQuery(exact=exact, pattern=pattern) if exact or pattern else None
    return client.tombstone(pb.TombstoneRequest(reason=reason, tag=query, **fields))
