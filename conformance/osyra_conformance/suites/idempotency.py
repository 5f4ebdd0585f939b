"""Whatever is sent twice, by either path, is in OME once."""

from osyra_conformance import stories
from osyra_conformance.checks import Suite
from osyra_conformance.playback import Player
from osyra_conformance.problems import expect
from osyra_conformance.stage import Stage, each_story, staged
from osyra_conformance.stories import Story
from osyra_conformance.trial import Trial

suite = Suite("idempotency", capability="idempotency", position=230)

_UNSTABLE = "The saver gives back other messages, ids or checkpoint ids than it was given."
_WITHOUT_IDS = Story("plain", stories.REWRITING[:3])


@suite.check(impact="A flaky network doubles messages.", cause=_UNSTABLE, each_mode=False)
def retries(trial: Trial) -> None:
    """Claims that are sent again after a lost reply, or after a restart, add nothing."""
    with staged(trial) as stage:
        player = Player.of(trial, stage.wrapper, _WITHOUT_IDS)
        trial.journal.remark("OME stores the next two writes, and loses the replies")
        stage.ome.faults.lose_replies = 2
        stage.expect_mirrored(player.play(_WITHOUT_IDS.acts[:1]).thread)
        trial.journal.remark("OME stores every write, and loses the replies")
        stage.ome.faults.lose_replies = 1_000_000
        player.play(_WITHOUT_IDS.acts[1:])
        stage.wrapper.flush(0.05)
        player.saver = stage.restart_wrapper()
        stage.ome.faults.clear()
        stage.expect_mirrored(player.play(_WITHOUT_IDS.acts[:1]).thread)


@suite.check(impact="The dual-write window doubles messages.", cause=_UNSTABLE, each_mode=False)
def either_order(trial: Trial) -> None:
    """Back-fill, twice, and the adapter agree in either order, and add nothing to each other."""

    def test(story: Story) -> None:
        player = Player.of(trial, trial.saver, story).play(story.acts[:1])
        player.saver = stage.wrapper
        _adapter_first(stage, player.play(story.acts[1:]).thread)
        _backfill_first(stage, player, story)

    with staged(trial) as stage:
        each_story(trial, [_WITHOUT_IDS], stories.stories(most=2), test)


def _adapter_first(stage: Stage, thread: str) -> None:
    """The thread began before it was wrapped, so back-fill has its oldest messages to add."""
    stage.flush()
    stage.backfill(thread)
    stage.expect_mirrored(thread)
    expect("the number of claims that a second back-fill creates", stage.backfill(thread), 0)


def _backfill_first(stage: Stage, player: Player, story: Story) -> None:
    stage.trial.journal.remark("the adapter's claims are held up until after the back-fill")
    with stage.sender_held():
        player.play(story.acts[:1])
        stage.backfill(player.thread)
        backfilled = stage.claims(player.thread)
    stage.expect_mirrored(player.thread)
    expect("the claims, once the adapter has sent its own", stage.claims(player.thread), backfilled)
