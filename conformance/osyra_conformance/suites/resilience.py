"""Whatever goes wrong meanwhile, once OME is back it holds exactly what the saver stored."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from typing import Any

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from osyra_conformance import stories
from osyra_conformance.checks import Suite
from osyra_conformance.playback import Player
from osyra_conformance.problems import NotApplicable, NotRun, Problem
from osyra_conformance.search import Search
from osyra_conformance.stage import SHRINKS, Stage, staged
from osyra_conformance.stories import Act, Channel
from osyra_conformance.trial import Trial
from osyra_fake_ome import FakeOme
from osyra_langgraph.compat import Feature
from osyra_langgraph.errors import ConfigurationError

suite = Suite("resilience", capability="resilience", position=270)

_CHANNELS: tuple[Channel, ...] = ("add_messages", "plain")
_TINY_BUFFER = 2
_FAULTS: dict[str, Callable[[FakeOme], None]] = {
    "is down": lambda ome: setattr(ome.faults, "down", True),
    "stalls": lambda ome: setattr(ome.faults, "stall", 3600),
    "refuses every write as over its rate": lambda ome: setattr(ome.faults, "rate_limit", 0),
    "loses its replies": lambda ome: setattr(ome.faults, "lose_replies", 1_000_000),
    "finds the grant expired": lambda ome: ome.expire_grant("runtime"),
    "is stopped": FakeOme.stop,
}
# Long enough for the sender to meet the fault.
_ATTEMPT_SECONDS = 0.01

picks = st.integers(0, len(_CHANNELS) - 1)
faults = st.sampled_from(list(_FAULTS))
# No forks: the checkpoint to fork from may have been pruned.
acts = stories.any_turn.map(lambda turn: replace(turn, after=None)) | stories.rewrites


class Troubles(RuleBasedStateMachine):
    def __init__(
        self, stage: Stage, step: Callable[[], AbstractContextManager[None]] = nullcontext
    ) -> None:
        super().__init__()
        self.stage = stage
        self.step = step
        self.remark = stage.trial.journal.remark
        self.players = [self.new_player(pick) for pick in range(len(_CHANNELS))]
        self.unchecked: dict[str, None] = {}
        # Claims whose only copy is in the buffer: damage would lose them, as the promise allows.
        self.buffer_is_only_copy = False

    def new_player(self, pick: int) -> Player:
        return Player(self.stage.trial, self.stage.wrapper, _CHANNELS[pick], pick)

    @initialize(fault=faults, turn=stories.turns(stories.calling), pick=picks)
    def begin(self, fault: str, turn: Act, pick: int) -> None:
        self.fail(fault)
        self.converse(turn, pick)

    @rule(act=acts, pick=picks)
    def converse(self, act: Act, pick: int) -> None:
        player = self.players[pick]
        if player.seen or isinstance(act, stories.Turn):
            with self.step():
                player.saver = self.stage.wrapper
                self.unchecked[player.play([act]).thread] = None
                self.stage.wrapper.flush(_ATTEMPT_SECONDS)

    @rule(fault=faults)
    def fail(self, fault: str) -> None:
        self.remark(f"OME {fault}")
        _FAULTS[fault](self.stage.ome)

    @rule(tiny=st.booleans())
    def restart_wrapper(self, tiny: bool) -> None:
        self.stage.restart_wrapper(**{"buffer_size": _TINY_BUFFER} if tiny else {})

    @precondition(lambda self: not self.buffer_is_only_copy)
    @rule(while_running=st.booleans())
    def damage_buffer(self, while_running: bool) -> None:
        outbox = self.stage.wrapper.status().buffer_dir / "outbox.db"
        if while_running:
            self.remark("delete the buffered claims under the running wrapper")
            for path in sorted(outbox.parent.glob(f"{outbox.name}*"), reverse=True):
                path.unlink(missing_ok=True)
        else:
            self.remark("stop the wrapper, and overwrite the buffered claims with junk")
            self.stage.stop_wrapper()
            outbox.write_bytes(b"junk" * 1024)

    @rule(pick=picks, how=st.sampled_from(["delete_thread", "prune"]))
    def remove(self, pick: int, how: str) -> None:
        trial, player = self.stage.trial, self.players[pick]
        if not player.seen or not (Feature.DELETE_THREAD.available and trial.can_delete):
            return
        with suppress(NotApplicable), self.step():
            self.stage.remember(player.thread)
            driver = replace(trial.driver, saver=self.stage.wrapper)
            if how == "delete_thread":
                driver.call(how, player.thread)
                self.players[pick] = self.new_player(pick)
            elif hasattr(trial.saver, how):
                driver.call(how, [player.thread])
            self.buffer_is_only_copy = True

    @rule()
    def recover(self) -> None:
        self.remark("OME is back")
        self.end_faults()
        with self.step():
            _ = self.stage.wrapper
            self.stage.expect_mirrored(*self.unchecked)
        self.buffer_is_only_copy = False

    def end_faults(self) -> None:
        self.stage.ome.faults.clear()
        self.stage.ome.renew_grant("runtime")
        try:
            self.stage.ome.start()
        except ConfigurationError as error:
            raise NotRun("another program took the fake OME's port while it was stopped") from error

    def teardown(self) -> None:
        """Every run ends with the invariant, unless it has failed already."""
        try:
            if not isinstance(sys.exception(), Problem):
                self.recover()
        finally:
            self.end_faults()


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
        run = Troubles(stage)
        for number, fault in enumerate(_FAULTS):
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
def state_machine(trial: Trial) -> None:
    """Any sequence of those faults, of restarts and of turns loses nothing and doubles nothing."""
    search = Search(trial, examples=0.5, steps=10, shrinks=SHRINKS)
    with staged(trial) as stage:

        def fresh() -> Troubles:
            stage.reset_wrapper()
            return Troubles(stage, search.step)

        search.machine(fresh)
