"""The guide's criterion for the adapter, checked as `osyra verify langgraph --canary` does."""

from functools import partial

from osyra_conformance.checks import Suite
from osyra_conformance.problems import Corruption
from osyra_conformance.stage import OPTIONS, Stage, staged
from osyra_conformance.trial import Trial
from osyra_langgraph.fidelity.verification.canary import Canary, canary_graph, watch_steps

suite = Suite("runtime", capability="runtime fidelity", position=250)


@suite.check(
    impact="New turns reach OME late or never.",
    cause="The saver blocks or fails when the adapter reads it from another thread.",
)
def canary(trial: Trial) -> None:
    """Every canary step is in OME within five seconds, without a flush."""
    with staged(trial) as stage:
        steps = _run(stage)
        if not steps.passed:
            # One pause of a busy machine must not fail a saver; a real fault comes again.
            trial.note(f"At the first attempt, {steps.summary}")
            steps = _run(stage)
        error = stage.wrapper.status().last_error or ""
    if not steps.passed:
        raise Corruption("a canary step is not in OME in time", "all", f"{steps.summary} {error}")
    slowest = max(latency or 0 for latency in steps.latencies)
    trial.measure(f"slowest {trial.mode} step", round(slowest * 1000), "ms")


def _run(stage: Stage) -> Canary:
    trial, thread = stage.trial, stage.trial.thread()
    invoke = partial(trial.driver.run, canary_graph(stage.wrapper), "invoke")
    count = 1 + trial.settings.profile.effort // 5
    return watch_steps(invoke, stage.client, OPTIONS.tag(thread), thread, count)
