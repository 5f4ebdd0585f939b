"""Savers whose `list` gives less, or more, than it was asked for."""

from itertools import islice
from uuid import UUID

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver

from osyra_langgraph.backfill.source import Source, choose_threads
from osyra_langgraph.backfill.stores.saver import SaverStore
from osyra_langgraph.errors import SourceError


class LikeRedis(InMemorySaver):
    """Has a default limit, and ignores `before` and the root graph's namespace."""

    def list(self, config, *, before=None, limit=None):
        if config and not config["configurable"].get("checkpoint_ns"):
            config = {"configurable": {"thread_id": config["configurable"]["thread_id"]}}
        found = sorted(super().list(config), key=lambda each: each.checkpoint["id"], reverse=True)
        return islice(found, limit or 10)


class RootByDefault(InMemorySaver):
    def list(self, config, **options):
        config = config and {"configurable": {"checkpoint_ns": "", **config["configurable"]}}
        return super().list(config, **options)


def fill(saver, count, thread_id="t", ns=""):
    config, ids = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ns}}, []
    for _ in range(count):
        config = saver.put(config, empty_checkpoint(), {}, {})
        ids.append(config["configurable"]["checkpoint_id"])
    return ids


def ids_in(store, thread_id="t"):
    with store.thread(thread_id) as thread:
        return [link.id for link in thread.links]


@pytest.mark.parametrize("count", [10, 11, 40, 45])
def test_a_default_limit_hides_no_thread_and_no_checkpoint(count):
    saver = LikeRedis()
    fill(saver, 1, "old")
    ids = fill(saver, count)
    assert SaverStore(saver).thread_ids() == ["old", "t"]
    assert ids_in(SaverStore(saver)) == ids


def test_a_cap_that_no_limit_lifts_hides_no_ancestor():
    class Capped(InMemorySaver):
        def list(self, config, **options):
            return islice(super().list(config, **options), 3)

    ids = fill(saver := Capped(), 8)
    assert ids_in(SaverStore(saver)) == ids
    assert [link.id for link in SaverStore(saver).window("t", {"": ids[2]}).links] == ids[2:]


def test_a_saver_that_takes_no_limit():
    class Unlimited(InMemorySaver):
        def list(self, config):
            return super().list(config)

    saver = Unlimited()
    ids = fill(saver, 10)
    assert ids_in(SaverStore(saver)) == ids
    assert ids_in(SaverStore(saver), "unknown") == []


def test_a_window_is_whole_though_other_namespaces_fill_its_first_page():
    saver = LikeRedis()
    ids = fill(saver, 5)
    fill(saver, 20, ns="child")
    assert [link.id for link in SaverStore(saver).window("t", {"": ids[1]}).links] == ids[1:]


def test_subgraphs_are_asked_for_if_a_thread_s_listing_leaves_them_out():
    saver = RootByDefault()
    ids = fill(saver, 2) + fill(saver, 2, ns="child")
    store = SaverStore(saver)
    assert store.thread_ids() == ["t"]
    assert ids_in(store) == ids


@pytest.mark.parametrize("thread_id", [7, UUID(int=7)])
def test_an_id_that_is_not_text_is_found_without_listing_all_threads(thread_id):
    saver = InMemorySaver()
    ids = fill(saver, 2, thread_id)
    assert choose_threads(SaverStore(saver), [str(thread_id)]) == [str(thread_id)]
    assert ids_in(SaverStore(saver), str(thread_id)) == ids
    assert not SaverStore(saver).has_thread("007")


def test_a_saver_s_errors_lose_their_passwords(tmp_path):
    (tmp_path / "misspelt.py").write_text(
        "from langgraph.checkpoint.postgres import PostgresSaver\n"
        "def make(): return PostgresSaver.from_conn_string('postgresql+x://u:hunter2@127.0.0.1/d')"
    )
    with pytest.raises(SourceError, match=r"u:\*\*\*@127"):
        Source.parse(None, spec=f"{tmp_path}/misspelt.py:make").open()

    class Down(InMemorySaver):
        def list(self, config, **options):
            raise ConnectionError("redis://u:hunter2@127.0.0.1 is down")

    with pytest.raises(SourceError, match=r"u:\*\*\*@127"):
        SaverStore(Down()).thread_ids()
