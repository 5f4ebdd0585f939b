"""Deleting and pruning, while OME is still owed something."""

import shutil
import threading

import pytest
from langgraph.checkpoint.memory import MemorySaver

from agents import Appending, chain, thread
from mirroring import bodies, eventually

removals = pytest.mark.parametrize(
    ("method", "argument"), [("prune", ["t"]), ("delete_for_runs", [1])]
)


class Prunable(MemorySaver):
    def prune(self, thread_ids):
        for thread_id in thread_ids:
            stored = self.storage[thread_id][""]
            for checkpoint_id in sorted(stored)[:-1]:
                del stored[checkpoint_id]

    def delete_for_runs(self, run_ids):
        """Each turn is a run, and has three checkpoints."""
        stored = self.storage["t"][""]
        for number, checkpoint_id in enumerate(sorted(stored)):
            if number // 3 in run_ids:
                del stored[checkpoint_id]


def say_without_ids(saver, texts):
    graph = chain(saver, Appending, node=lambda _: {"notes": None})
    for text in texts:
        graph.invoke({"messages": [("human", text)]}, thread())


def test_a_catch_up_that_a_prune_overtakes_adds_nothing(wrap, ome, client):
    reading, pruned = threading.Event(), threading.Event()

    class Slow(Prunable):
        def list(self, *args, **kwargs):
            if threading.current_thread().name == "osyra-catch-up":
                reading.set()
                pruned.wait(30)
            return super().list(*args, **kwargs)

    ome.faults.down = True
    saver = wrap(Slow(), buffer_size=1)
    say_without_ids(saver, "abc")
    assert reading.wait(30)
    saver.prune(["t"])
    pruned.set()
    ome.faults.clear()
    # Catch-up takes one thread at a time, so it is done with the first once it has the second.
    saver._relay().buffer.owe(("later", ""), "", certain=False)
    assert saver.flush(30)
    assert (bodies(client), saver.status().lost) == (["a", "b", "c"], 0)


def test_another_wrapper_s_crash_does_not_bring_a_pruned_thread_back(wrap, ome, client):
    ome.faults.down = True
    writer, pruner = wrap(inner := Prunable()), wrap(inner)
    say_without_ids(writer, "abc")
    assert writer.status().buffer_depth == 3
    pruner.prune(["t"])
    writer._relay().buffer.ledger.owner.leave(owes_nothing=False)
    ome.faults.clear()
    assert pruner.flush(30)
    assert bodies(client) == ["a", "b", "c"]


@removals
def test_a_crash_as_a_removal_returns_doubles_nothing(
    wrap, ome, client, tmp_path, method, argument
):
    def remove_and_keep_what_a_crash_leaves(argument):
        getattr(Prunable, method)(inner, argument)
        with saver._relay().buffer.outbox.file, saver._relay().buffer.ledger.file:
            shutil.copytree(saver._relay().buffer.folder.parent, tmp_path / "left")

    ome.faults.down = True
    saver = wrap(inner := Prunable())
    say_without_ids(saver, "abc")
    setattr(inner, method, remove_and_keep_what_a_crash_leaves)
    getattr(saver, method)(argument)
    saver.close(timeout=0)
    ome.faults.clear()
    assert wrap(inner, buffer_dir=tmp_path / "left").flush(30)
    assert bodies(client) == ["a", "b", "c"]


def test_deleting_runs_does_not_hide_a_later_thread_that_lost_its_start(wrap, ome, client):
    saver = wrap(inner := Prunable())
    saver.delete_for_runs([0])
    say_without_ids(inner, "ab")
    inner.prune(["t"])
    saver._relay().buffer.owe(("t", ""), "", certain=True)
    assert saver.flush(30)
    assert bodies(client) == ["a", "b"]


def damage(saver):
    outbox = saver.status().buffer_dir / "outbox.db"
    saver.close(timeout=0)
    outbox.write_bytes(b"junk" * 1024)


@removals
@pytest.mark.parametrize("delivered", [False, True])
def test_a_damaged_outbox_is_a_loss_while_it_holds_a_removed_thread(
    wrap, ome, delivered, method, argument
):
    ome.faults.down = True
    saver = wrap(inner := Prunable())
    say_without_ids(saver, "ab")
    getattr(saver, method)(argument)
    if delivered:
        ome.faults.clear()
        assert saver.flush(30)
    damage(saver)
    assert wrap(inner).status().lost == (not delivered)


@pytest.mark.parametrize("discarded", [False, True])
def test_a_damaged_outbox_is_a_loss_while_it_holds_a_rejected_claim(wrap, discarded):
    saver = wrap(inner := MemorySaver(), max_message_len=100_000)
    say_without_ids(saver, ["x" * 70_000])
    eventually(lambda: not saver.flush(0.1) and saver.status().rejected)
    if discarded:
        saver.discard_rejected()
    damage(saver)
    assert wrap(inner).status().lost == (not discarded)
