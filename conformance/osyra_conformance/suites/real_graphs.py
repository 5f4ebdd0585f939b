"""Real graphs must behave as they do on the in-memory saver."""

from typing import Any

from langchain_core.messages import HumanMessage, RemoveMessage

from osyra_conformance import graphs
from osyra_conformance.checks import Suite
from osyra_conformance.problems import Refusal
from osyra_conformance.scenarios import Play, compared_with_memory
from osyra_langgraph.compat import Feature

suite = Suite("graphs", capability="graphs", position=120)

_WRITES_LOST = "Pending writes are lost, or the rules for their slots are broken; see writes.*."


@suite.check(
    impact="An agent forgets or garbles earlier turns.",
    cause="Values do not round-trip; the saver is falsy (an empty __len__), so LangGraph ignores "
    "it; or it cannot be called from LangGraph's worker threads.",
)
@compared_with_memory
def conversation(play: Play) -> None:
    """A tool-calling agent keeps its messages over several turns, edits and removals."""
    play.use(graphs.tool_agent())
    play.invoke({"messages": [HumanMessage("one", id="h1")], "profile": {"name": "Ada"}})
    play.invoke({"messages": [HumanMessage("two", id="h2")]})
    play.update({"messages": [HumanMessage("edited", id="h1"), RemoveMessage(id="7")]})
    play.invoke({"messages": [HumanMessage("three", id="h3")]})


@suite.check(
    impact="An approval is asked again or ignored, or finished work is repeated.",
    cause=_WRITES_LOST,
    needs=[Feature.INTERRUPT],
)
@compared_with_memory
def interrupts(play: Play) -> None:
    """A node interrupts twice and resumes, while its finished sibling runs only once."""
    play.use(graphs.approval(play.ran))
    play.invoke({"log": []})
    play.history()
    play.invoke(graphs.resume("yes"))
    play.invoke(graphs.resume("sure"))


class _NodeFailure(Exception):
    pass


@suite.check(
    impact="After a failure, tasks that had succeeded run again, or the run cannot be retried.",
    cause=_WRITES_LOST,
    needs=[Feature.SIBLINGS_KEPT],
)
@compared_with_memory
def failed_task(play: Play) -> None:
    """A failed task is retried, and its finished sibling is not."""

    def unsteady(state: Any) -> Any:
        play.ran.append("unsteady")
        if play.ran.count("unsteady") < 3:
            raise _NodeFailure
        return {"log": ["unsteady"]}

    first = graphs.logging(play.ran, "steady") | {"unsteady": unsteady}
    play.use(graphs.in_steps(graphs.builder(), first, graphs.logging(play.ran, "done")))
    # One task at a time, so that the sibling has always finished when the failure comes.
    in_turn = play.config | {"max_concurrency": 1}
    for given in ({"log": ["start"]}, None, None):
        try:
            play.invoke(given, at=in_turn)
        except Refusal as refusal:
            if not isinstance(refusal.__cause__, _NodeFailure):
                raise
            play.state()


@suite.check(
    impact="Subgraphs restart from their beginning, or resume with each other's state.",
    cause="The namespace is missing from a key, or is split at ':' or '|'.",
)
@compared_with_memory
def subgraphs(play: Play) -> None:
    """Parallel, nested subgraphs pause and resume, each with its own state."""

    def team(name: str) -> Any:
        steps = (graphs.logging(play.ran, f"{name}_{step}") for step in ("draft", "send"))
        inner = graphs.in_steps(graphs.builder(), *steps).compile(interrupt_before=[f"{name}_send"])
        lead = graphs.logging(play.ran, f"{name}_lead")
        return graphs.in_steps(graphs.builder(), lead, {"inner": inner}).compile()

    play.use(graphs.in_steps(graphs.builder(), {name: team(name) for name in ("red", "blue")}))
    play.invoke({"log": ["start"]})
    play.invoke(None)


@suite.check(
    impact="A paused map-reduce loses, repeats or reorders its items.",
    cause="Send objects do not round-trip, or the saver expects `pending_sends` in a checkpoint.",
)
@compared_with_memory
def sends(play: Play) -> None:
    """Twelve `Send` packets survive a pause, in order."""
    play.use(graphs.map_reduce(play.ran, width=12), interrupt_before=["work"])
    play.invoke({"log": []})
    play.invoke(None)


@suite.check(
    impact="Time travel changes the original run, or shows one branch the other's state.",
    cause="Both branches get the same channel versions, or parents are wrong; see basics.forks.",
)
@compared_with_memory
def time_travel(play: Play) -> None:
    """Replays, forks and `update_state` leave every branch intact."""
    play.use(graphs.tool_agent())
    play.invoke({"messages": [HumanMessage("original", id="h1")]})
    history = play.history()
    for text in ("left", "right"):
        fork = play.update({"messages": [HumanMessage(text, id="h1")]}, at=history[2].config)
        play.invoke(None, at=fork)
    play.invoke(None, at=history[3].config)
    play.state(history[-1].config)


@suite.check(
    impact="@task functions run again on resume, or an @entrypoint forgets its previous value.",
    cause=_WRITES_LOST,
    needs=[Feature.FUNCTIONAL_API],
)
@compared_with_memory
def functional_api(play: Play) -> None:
    """An `@entrypoint` resumes with its finished tasks, and remembers its previous result."""
    from langgraph.func import entrypoint, task
    from langgraph.types import interrupt

    @task
    def double(number: int) -> int:
        play.ran.append(f"double {number}")
        return number * 2

    def workflow(count: int, *, previous: Any = None) -> Any:
        doubled = [double(number).result() for number in range(count)]
        return [previous, doubled, interrupt("go on?")]

    async def async_workflow(count: int, *, previous: Any = None) -> Any:
        doubled = [await double(number) for number in range(count)]
        return [previous, doubled, interrupt("go on?")]

    function: Any = workflow if play.driver.mode == "sync" else async_workflow
    play.graph = entrypoint(checkpointer=play.driver.saver)(function)
    for count in (3, 1):
        play.invoke(count)
        play.invoke(graphs.resume("yes"))


@suite.check(
    impact="Runs with durability='exit' or 'sync' lose state or cannot be resumed.",
    cause="The saver assumes that every step is put, or that writes follow their checkpoint.",
    needs=[Feature.DURABILITY],
)
@compared_with_memory
def durability_modes(play: Play) -> None:
    """Runs pause and resume under every durability mode."""
    play.use(graphs.approval(play.ran))
    for durability in ("exit", "sync", "async"):
        for given in ({"log": [durability]}, graphs.resume("yes"), graphs.resume("sure")):
            play.invoke(given, durability=durability)
