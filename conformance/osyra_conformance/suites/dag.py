"""OME alone gives every checkpoint that LangGraph stored, with its parent and its message list."""

from osyra_conformance import stories
from osyra_conformance.checks import Suite
from osyra_conformance.stage import expect_stories_mirrored
from osyra_conformance.stories import Story
from osyra_conformance.trial import Trial
from osyra_langgraph.compat import Feature

suite = Suite("dag", capability="DAG reconstruction", position=220)


@suite.check(
    impact="`reconstruct-thread` shows a branch that never was, or mixes two.",
    cause="The saver stores wrong parents, lets branches share values, or lists one namespace.",
    each_mode=False,
)
def reconstruction(trial: Trial) -> None:
    """Forks, subgraphs, interrupts and every durability mode are rebuilt exactly."""
    pinned = [Story("add_messages", stories.BRANCHING), Story("plain", stories.BRANCHING, 1)]
    expect_stories_mirrored(trial, pinned, stories.stories())


@suite.check(
    impact="The conversations of a deepagents application are wrong in OME.",
    cause="The saver loses or reorders pending writes; see delta.*.",
    needs=[Feature.DELTA_CHANNEL],
    each_mode=False,
)
def delta_channels(trial: Trial) -> None:
    """So are threads whose messages lie in a `DeltaChannel`."""
    pinned = [Story("delta", stories.BRANCHING)]
    expect_stories_mirrored(trial, pinned, stories.stories(channels=("delta",)))
