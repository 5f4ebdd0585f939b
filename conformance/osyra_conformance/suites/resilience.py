"""Whatever goes wrong meanwhile, once OME is back it holds exactly what the saver stored."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from langgraph.checkpoint.memory import MemorySaver

from osyra_conformance import stories
from osyra_conformance.checks import Suite
from osyra_conformance.playback import Player
from osyra_conformance.problems import NotApplicable, NotRun, Refusal
from osyra_conformance.search import Search
from osyra_conformance.stage import SHRINKS, staged
from osyra_conformance.stories import Channel
from osyra_conformance.trial import Trial
from osyra_conformance.troubles import FAULTS, Troubles
from osyra_langgraph.compat import Feature

suite = Suite("resilience", capability="resilience", position=270)

_CHANNELS: tuple[Channel, ...] = ("add_messages", "plain")
_TURN = stories.REWRITING[0]
_NO_DELTA = "a delta channel fails on the bare saver; see delta.* and optional.prune_with_delta"
_DETAILS: dict[str, Any] = {
    "impact": "Conversations are lost or doubled in OME after an outage.",
    "cause": "The adapter cannot read back what it missed: `list` with a namespace and a limit, "
    "or `get_tuple` with an id, is wrong or fails on another thread.",
    "each_mode": False,
}


@suite.check(**_DETAILS)
def every_fault(trial: Trial) -> None:
    """One thread lives through each fault of OME, a full and a damaged buffer, and deletion."""
    with staged(trial) as stage:
        run = Troubles(stage, _CHANNELS)
        for number, fault in enumerate(FAULTS):
            run.fail(fault)
            run.converse(stories.REWRITING[number % len(stories.REWRITING)], 1)
            if fault != "is stopped":
                run.end_faults()
        run.damage_buffer(while_running=False)
        run.recover()
        run.restart_wrapper(tiny=True)
        run.fail("is down")
        for act in stories.BRANCHING[:2]:
            run.converse(act, 0)
        run.converse(stories.REWRITING[0], 1)
        run.remove(0, "delete_thread")
        run.remove(1, "prune")
        run.recover()


@suite.check(**_DETAILS, quick=False)
def sudden_death(trial: Trial) -> None:
    """A wrapper that dies between the saver's put and its own buffer write loses nothing."""
    with staged(trial) as stage:
        run = Troubles(stage, _CHANNELS)
        run.die(replace(_TURN, durability="exit"), 0)  # Its last put is also its first.
        run.die(_TURN, 1)
        run.recover()


@suite.check(**_DETAILS, quick=False)
def full_disk(trial: Trial) -> None:
    """Turns taken while the buffer's disk is full arrive once there is room, across a restart."""
    with staged(trial) as stage:
        run = Troubles(stage, _CHANNELS)
        run.fail("is down")
        run.converse(_TURN, 0)
        for pick in range(len(_CHANNELS)):
            run.fill_disk(_TURN, pick)
        run.restart_wrapper(tiny=False)
        run.recover()


@suite.check(**_DETAILS, quick=False)
def shared_buffer(trial: Trial) -> None:
    """Two wrappers take turns on one thread and one buffer; one delivers what the other leaves."""
    with staged(trial) as stage:
        run = Troubles(stage, _CHANNELS)
        run.fail("is down")
        for pick, tiny in enumerate((False, True)):
            run.converse(_TURN, pick)
            run.share_buffer(_TURN, pick, tiny)
        run.recover()


@suite.check(**_DETAILS, quick=False)
def rejected_claim(trial: Trial) -> None:
    """A claim that OME rejects for good is counted, holds up no other, and can be retried."""
    with staged(trial) as stage:
        Troubles(stage, _CHANNELS).reject(0)


@suite.check(**_DETAILS, quick=False, needs=[Feature.DELTA_CHANNEL])
def delta_channel(trial: Trial) -> None:
    """A thread in a `DeltaChannel` is caught up after a full buffer, before and after pruning."""
    if not _delta_works(trial):
        raise NotRun(_NO_DELTA)
    with staged(trial) as stage:
        run = Troubles(stage, ["delta"])
        run.restart_wrapper(tiny=True)
        run.fail("is down")
        for number, act in enumerate(stories.REWRITING):
            run.converse(act, 0)
            if number % 2:
                run.remove(0, "prune")
        run.recover()


@suite.check(**_DETAILS, quick=False)
def state_machine(trial: Trial) -> None:
    """Any sequence of those faults, of restarts and of turns loses nothing and doubles nothing."""
    channels = list(_CHANNELS)
    if Feature.DELTA_CHANNEL.available:
        if _delta_works(trial):
            channels.append("delta")
        else:
            trial.note(f"No thread had a delta channel, since {_NO_DELTA}.")
    search = Search(trial, examples=0.5, steps=10, shrinks=SHRINKS)
    with staged(trial) as stage:

        def fresh() -> Troubles:
            stage.reset_wrapper()
            return Troubles(stage, channels, search.step)

        search.machine(fresh)


def _delta_works(trial: Trial) -> bool:
    """Without the adapter, and with pruning. What is wrong there has checks of its own."""
    player, reference = (Player(trial, saver, "delta") for saver in (trial.saver, MemorySaver()))
    try:
        for act in stories.REWRITING:
            player.play([act])
            with suppress(NotApplicable):
                trial.driver.call("prune", [player.thread])
    except Refusal:
        return False
    reference.play(stories.REWRITING)
    trial.journal.entries.clear()
    return player.seen == reference.seen
