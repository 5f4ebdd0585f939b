"""`TranscriptChannel`, for savers that implement `get_transcript`."""

from contextlib import suppress
from typing import Any

from langchain_core.messages import HumanMessage, RemoveMessage

from osyra_conformance import graphs
from osyra_conformance.checks import Suite
from osyra_conformance.driver import config
from osyra_conformance.ledger import Ledger
from osyra_conformance.model import Row
from osyra_conformance.problems import Corruption, Refusal, expect
from osyra_conformance.scenarios import Play, compare_with_memory
from osyra_conformance.trial import Trial
from osyra_langgraph.compat import Feature

suite = Suite("transcripts", capability="transcripts", position=140)


def _read(trial: Trial, thread: str, head: int) -> Any:
    from langgraph.checkpoint.serde.types import _TranscriptRef

    return trial.driver.call("get_transcript", config=config(thread), ref=_TranscriptRef("t", head))


def _need_transcripts(trial: Trial) -> None:
    with suppress(Refusal):  # Any error but NotImplementedError shows that the method is there.
        _read(trial, trial.thread(), 1)


@suite.check(
    impact="Messages are lost, or an edit changes earlier checkpoints.",
    cause="A forked transcript does not resolve the entries that it shares with its parent.",
    needs=[Feature.TRANSCRIPT_CHANNEL],
)
def conversation(trial: Trial) -> None:
    """A transcript channel survives turns, edits, removals and forks."""

    def scenario(play: Play) -> None:
        play.use(graphs.tool_agent(graphs.transcript_channel()))
        for text in ("one", "two"):
            play.invoke({"messages": [HumanMessage(text, id=text)]})
        play.update({"messages": [HumanMessage("edited", id="two"), RemoveMessage(id="7")]})
        play.invoke({"messages": [HumanMessage("fork", id="fork")]}, at=play.history()[4].config)

    _need_transcripts(trial)
    compare_with_memory(trial, scenario)


@suite.check(
    impact="Overlapping runs overwrite each other's messages, or deleted messages stay readable.",
    cause="Entries are upserted instead of raising TranscriptConflictError, or are not deleted.",
    needs=[Feature.TRANSCRIPT_CHANNEL],
)
def append_only(trial: Trial) -> None:
    """A stored entry is never replaced, and goes when its thread is deleted."""
    from langgraph.checkpoint.base import TranscriptConflictError
    from langgraph.checkpoint.serde.types import _TranscriptEntry, _TranscriptWrite

    def append(after: Row | str, seq: int, text: str) -> Row:
        write = _TranscriptWrite("t", seq - 1, seq, [_TranscriptEntry(seq, text, text)])
        return ledger.put(after, {"messages": write})

    _need_transcripts(trial)
    ledger, thread = Ledger(trial.driver), trial.thread()
    first = append(thread, 1, "first")
    ledger.store(append(first, 2, "second"))
    try:
        append(first, 2, "rival")
    except Refusal as refusal:
        if not isinstance(refusal.__cause__, TranscriptConflictError):
            raise
    else:
        raise Corruption("a rival entry was accepted", "TranscriptConflictError", "no error")
    expect("the entries", [e.value for e in _read(trial, thread, 2).entries], ["first", "second"])
    expect("has_later_entries", _read(trial, thread, 1).has_later_entries, True)
    ledger.delete_thread(thread)
    with suppress(Refusal):
        expect("a deleted thread's transcript", _read(trial, thread, 2).entries, [])
