"""A graph behaves the same with and without the wrapper, which can be removed at any time."""

from typing import Any

from langchain_core.messages import HumanMessage

from osyra_conformance import stories
from osyra_conformance.checks import Suite
from osyra_conformance.driver import config
from osyra_conformance.ledger import key_of
from osyra_conformance.playback import Player
from osyra_conformance.problems import Corruption, Refusal, expect
from osyra_conformance.stage import each_story, replaced_method, staged
from osyra_conformance.stories import Say, Story, Turn
from osyra_conformance.trial import Trial

suite = Suite("transparency", capability="transparency", position=260)

_CAUSE = "The saver has a method or parameter that the wrapper does not pass on."


@suite.check(
    impact="Wrapping or unwrapping changes what an agent does.", cause=_CAUSE, each_mode=False
)
def same_results(trial: Trial) -> None:
    """States and history are those of the bare saver, with the wrapper and after its removal."""

    def test(story: Story) -> None:
        bare = Player.of(trial, trial.saver, story).play(story.acts)
        wrapped = Player.of(trial, stage.wrapper, story).play(story.acts[:-1])
        wrapped.saver = trial.saver
        wrapped.play(story.acts[-1:])
        wrapped.saver = stage.wrapper
        expect("the state after each act", wrapped.seen, bare.seen)
        expect("the history, newest first,", _history(wrapped), _history(bare))
        stage.flush()

    with staged(trial) as stage:
        each_story(trial, [Story("add_messages", stories.BRANCHING)], stories.stories(most=2), test)


class _Failure(Exception):
    pass


@suite.check(
    impact="A failed save goes unnoticed, or OME gets what was never stored.", cause=_CAUSE
)
def failed_put(trial: Trial) -> None:
    """The saver's own exception reaches the graph, and the failed put gives no claim."""
    failure = _Failure()

    def fail(*args: Any, **kwargs: Any) -> None:
        raise failure

    with staged(trial) as stage:
        player = Player(trial, stage.wrapper, "add_messages", trial.modes.index(trial.mode) - 1)
        player.play([Turn(Say("human", "stored"))])
        stage.flush()
        before, caught = stage.claims(player.thread), None
        trial.journal.remark("the saver's put raises from here on")
        with replaced_method(trial.saver, "put", fail), replaced_method(trial.saver, "aput", fail):
            player.recompile()
            try:
                player.update([HumanMessage("never stored", id="lost")])
            except Refusal as refusal:
                caught = refusal.__cause__
        if caught is not failure:
            raise Corruption("the saver's exception does not pass", repr(failure), repr(caught))
        stage.expect_mirrored(player.thread)
        expect("the claims after the failed put", stage.claims(player.thread), before)


def _history(player: Player) -> list[Any]:
    snapshots = player.run("get_state_history", config(player.thread, None))
    place = {key_of(each.config).id: at for at, each in enumerate(snapshots)}
    return [
        {
            "values": each.values,
            "next": each.next,
            "metadata": {key: each.metadata.get(key) for key in ("step", "source")},
            "parent": each.parent_config and place.get(key_of(each.parent_config).id),
        }
        for each in snapshots
    ]
