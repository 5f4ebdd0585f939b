"""A claim's `message_seq` is its message's position at the checkpoint that introduced it."""

from osyra_conformance import stories
from osyra_conformance.checks import Suite
from osyra_conformance.stage import expect_stories_mirrored
from osyra_conformance.stories import Story
from osyra_conformance.trial import Trial

suite = Suite("message_seq", capability="message order", position=210)


@suite.check(
    impact="A conversation read from OME is out of order, or lacks a repeated message.",
    cause="The saver reorders a list, or gives back another checkpoint's value of it.",
    each_mode=False,
)
def ordering(trial: Trial) -> None:
    """Positions hold through trims, edits and repeated messages, with ids and without."""
    pinned = [Story("add_messages", stories.REWRITING), Story("plain", stories.REWRITING, 1)]
    turns = stories.turns(stories.answering)
    expect_stories_mirrored(trial, pinned, stories.stories(turns, stories.rewrites | turns))
