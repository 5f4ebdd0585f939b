"""A state machine of conversations through the adapter, and of what goes wrong meanwhile."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any
from unittest import mock

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from osyra_conformance import stories
from osyra_conformance.driver import Saver
from osyra_conformance.playback import Player
from osyra_conformance.problems import Corruption, NotApplicable, NotRun, Problem
from osyra_conformance.stage import Stage, replaced_method
from osyra_conformance.stories import Act, Channel, Say, Turn
from osyra_fake_ome import FakeOme
from osyra_fake_ome.refusal import invalid
from osyra_langgraph.adapter.buffer_file import BufferFile
from osyra_langgraph.compat import Feature
from osyra_langgraph.errors import ConfigurationError

_TINY_BUFFER = {"buffer_size": 2}
FAULTS: dict[str, Callable[[FakeOme], None]] = {
    "is down": lambda ome: setattr(ome.faults, "down", True),
    "stalls": lambda ome: setattr(ome.faults, "stall", 3600),
    "refuses every write as over its rate": lambda ome: setattr(ome.faults, "rate_limit", 0),
    "loses its replies": lambda ome: setattr(ome.faults, "lose_replies", 1_000_000),
    "finds the grant expired": lambda ome: ome.expire_grant("runtime"),
    "is stopped": FakeOme.stop,
}
# Long enough for the sender to meet the fault.
_ATTEMPT_SECONDS = 0.01
_UNWELCOME = "a message that OME rejects"

picks = st.integers(0, 5)
faults = st.sampled_from(list(FAULTS))
# No forks: the checkpoint to fork from may have been pruned.
turns = stories.any_turn.map(lambda turn: replace(turn, after=None))
acts = turns | stories.rewrites


class Troubles(RuleBasedStateMachine):
    def __init__(
        self,
        stage: Stage,
        channels: Sequence[Channel],
        step: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        super().__init__()
        self.stage = stage
        self.step = step
        self.remark = stage.trial.journal.remark
        self.channels = channels
        self.players: dict[int, Player] = {}
        self.played: dict[str, None] = {}
        # Claims whose only copy is in the buffer: damage would lose them, as the promise allows.
        self.buffer_is_only_copy = False

    def player(self, pick: int) -> Player:
        """Each channel has one thread at a time."""
        seat, trial = pick % len(self.channels), self.stage.trial
        if seat not in self.players:
            self.players[seat] = Player(trial, trial.saver, self.channels[seat], seat)
        return self.players[seat]

    def play(self, act: Act, pick: int, wrapper: Saver) -> None:
        player = self.player(pick)
        player.saver = wrapper
        if player.seen or isinstance(act, Turn):
            self.played[player.play([act]).thread] = None

    @initialize(fault=faults, turn=stories.turns(stories.calling), pick=picks)
    def begin(self, fault: str, turn: Act, pick: int) -> None:
        self.fail(fault)
        self.converse(turn, pick)

    @rule(act=acts, pick=picks)
    def converse(self, act: Act, pick: int) -> None:
        with self.step():
            self.play(act, pick, self.stage.wrapper)
            self.stage.wrapper.flush(_ATTEMPT_SECONDS)

    @rule(fault=faults)
    def fail(self, fault: str) -> None:
        self.remark(f"OME {fault}")
        FAULTS[fault](self.stage.ome)

    @rule(tiny=st.booleans())
    def restart_wrapper(self, tiny: bool) -> None:
        self.stage.restart_wrapper(**_TINY_BUFFER if tiny else {})

    @rule(turn=turns, pick=picks)
    def die_if_possible(self, turn: Turn, pick: int) -> None:
        with self.step(), suppress(NotRun):
            self.die(turn, pick)

    def die(self, turn: Turn, pick: int) -> None:
        """Go on from the buffer as it was just after the saver's last put of a turn."""
        self.fail("is down")  # Or the wrapper that is meant to be dead would deliver.
        stage, copies = self.stage, []

        def copy_buffer() -> None:
            copies.append(copy := stage.new_folder())
            stage.copy_buffer(copy)

        with _after_each_put(stage.trial.saver, copy_buffer):
            self.player(pick).recompile()
            self.play(turn, pick, stage.wrapper)
        self.player(pick).recompile()
        if not copies:
            raise NotRun("the saver's `put` was not seen to be called")
        self.remark("the wrapper dies as the saver's last put returns")
        stage.move_to(copies[-1])

    @rule(act=acts, pick=picks, tiny=st.booleans())
    def share_buffer(self, act: Act, pick: int, tiny: bool) -> None:
        """The first wrapper runs throughout, and must deliver what the second leaves."""
        _ = self.stage.wrapper
        settings = _TINY_BUFFER if tiny else {}
        self.remark(f"a second wrapper on the same buffer {settings or ''} takes the next call")
        second = self.stage.another_wrapper(**settings)
        try:
            with self.step():
                self.play(act, pick, second)
                second.flush(_ATTEMPT_SECONDS)
        finally:
            second.close(timeout=0)

    @rule(act=acts, pick=picks)
    def fill_disk(self, act: Act, pick: int) -> None:
        """Only the buffer finds it full, so that the saver can go on."""
        self.remark("the buffer's disk is full during the next call")
        with mock.patch.object(BufferFile, "free_bytes", return_value=0):
            self.converse(act, pick)
        with self.step():
            self.stage.wrapper.flush(0)  # Writes down what was owed only in memory.

    @rule(pick=picks)
    def reject(self, pick: int) -> None:
        """The claim must be counted, hold up nothing, outlast a restart and arrive on a retry."""
        stage = self.stage
        self.remark("OME rejects one claim of the next turn for good")
        with self.step():
            with _rejecting(stage.ome, _UNWELCOME):
                self.play(Turn(Say("human", _UNWELCOME)), pick, stage.wrapper)
                self.remark("OME is back, but for that claim")
                self.end_faults()
                stage.flush(or_until=lambda now: bool(now.rejected and not now.buffer_depth))
                if not stage.wrapper.status().rejected:
                    raise Corruption("a rejected claim is not counted", "1 rejected", "0 rejected")
            self.remark("OME accepts the claim now")
            stage.restart_wrapper().retry_rejected()
        self.recover()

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
        trial, player = self.stage.trial, self.player(pick)
        if not player.seen or not (Feature.DELETE_THREAD.available and trial.can_delete):
            return
        with suppress(NotApplicable), self.step():
            self.stage.source.remember(player.thread)
            driver = replace(trial.driver, saver=self.stage.wrapper)
            if how == "delete_thread":
                driver.call(how, player.thread)
                del self.players[pick % len(self.channels)]
            elif hasattr(trial.saver, how):
                driver.call(how, [player.thread])
            self.buffer_is_only_copy = True

    @rule()
    def recover(self) -> None:
        self.remark("OME is back")
        with self.step():
            self.end_faults()
            _ = self.stage.wrapper
            self.stage.expect_mirrored(*self.played)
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
            with self.step():
                self.end_faults()


@contextmanager
def _after_each_put(saver: Saver, action: Callable[[], None]) -> Iterator[None]:
    own_put, own_aput = saver.put, saver.aput

    def put(*args: Any, **kwargs: Any) -> Any:
        stored = own_put(*args, **kwargs)
        action()
        return stored

    async def aput(*args: Any, **kwargs: Any) -> Any:
        stored = await own_aput(*args, **kwargs)
        action()
        return stored

    with replaced_method(saver, "put", put), replaced_method(saver, "aput", aput):
        yield


def _rejecting(ome: FakeOme, text: str) -> AbstractContextManager[Any]:
    """Have the fake refuse, as invalid, every claim with this text."""
    own = ome.gatekeeper.authenticate

    def authenticate(header: bytes | None, method: str, request: Any) -> Any:
        if method == "CreateClaim" and text.encode() in request.claim:
            raise invalid("this claim is not welcome")
        return own(header, method, request)

    return mock.patch.object(ome.gatekeeper, "authenticate", authenticate)
