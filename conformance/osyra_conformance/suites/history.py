"""The guide's criterion for back-fill, on threads that were written without the adapter."""

from osyra_conformance import stories
from osyra_conformance.checks import Suite
from osyra_conformance.playback import Player
from osyra_conformance.problems import Corruption
from osyra_conformance.stage import corruption, each_story, staged
from osyra_conformance.stories import Story
from osyra_conformance.trial import Trial
from osyra_langgraph.fidelity.verification.history import REQUIRED_PER_MILLE
from osyra_langgraph.fidelity.verification.results import State, ThreadResult

suite = Suite("history", capability="history fidelity", position=240)


@suite.check(
    impact="`osyra migrate langgraph --source-saver` loses or garbles old conversations.",
    cause="`list` leaves out checkpoints, parents or values that `get_tuple` has; see list.*.",
    each_mode=False,
)
def fidelity(trial: Trial) -> None:
    """After back-fill, 99.5% of checkpoints match exactly; on LangGraph's own savers, all do."""
    results: list[ThreadResult] = []

    def backfill(story: Story) -> None:
        thread = Player.of(trial, trial.saver, story).play(story.acts).thread
        stage.backfill(thread)
        results.append(stage.compare(thread))
        for mismatch in results[-1].mismatches:
            if is_official or mismatch.kind.is_wrong_content:
                raise corruption(mismatch)

    is_official = type(trial.saver).__module__.startswith("langgraph.checkpoint.")
    with staged(trial) as stage:
        each_story(trial, [Story("plain", stories.BRANCHING)], stories.stories(), backfill)
    states = [state for result in results for state in result.states.values()]
    exact = states.count(State.MATCHES)
    if not states:
        raise Corruption("the saver lists no checkpoint", "those that were put", "none")
    trial.measure("checkpoints compared", len(states))
    trial.measure("exact matches", 100 * exact / len(states), "%")
    if exact * 1000 < len(states) * REQUIRED_PER_MILLE:
        first = next((mismatch for result in results for mismatch in result.mismatches), None)
        summary = f"only {exact} of {len(states)} checkpoints match exactly"
        if first is None:
            raise Corruption(summary, "99.5%", "checkpoints whose parents are not listed")
        raise Corruption(f"{summary}; {first.kind}: {first.where}", first.expected, first.found)
