"""`DeltaChannel`, whose value is rebuilt from the writes of earlier checkpoints."""

from osyra_conformance import graphs
from osyra_conformance.checks import Suite
from osyra_conformance.ledger import CLEARED, Ledger
from osyra_conformance.model import SPECIAL_CHANNELS
from osyra_conformance.scenarios import Play, compared_with_memory
from osyra_conformance.trial import Trial
from osyra_langgraph.compat import Feature

suite = Suite("delta", capability="delta channels", position=130)

_REORDERED = "Messages from parallel nodes reload in another order than the one they ran in."
_UNSORTED = "put_writes drops task_path, or reads do not sort by writes_sort_key, in binary order."


@suite.check(impact=_REORDERED, cause=_UNSORTED, needs=[Feature.WRITE_ORDER])
def write_order(trial: Trial) -> None:
    """Pending writes are ordered by task path, then task id, then index."""
    ledger = Ledger(trial.driver)
    ledger.compares_task_order = True
    row = ledger.put(trial.thread(), {})
    for task, node in ((2, "b"), (1, "c"), (5, "a"), (4, "a"), (3, "B"), (8, "a_b"), (7, "ab")):
        writes = [("log", [task, index]) for index in range(2)]
        ledger.write(row, *writes, task=task, path=f"~__pregel_pull, {node}")
    ledger.write(row, (SPECIAL_CHANNELS[-1], ["special"]), task=1, path="~__pregel_pull, c")
    ledger.write(row, ("log", ["no path"]), task=9)
    ledger.verify()
    ledger.expect_delta_history(ledger.put(row, {"log": CLEARED}), "log")


@suite.check(
    impact="A delta channel reloads with messages missing, doubled or from another branch.",
    cause="get_delta_channel_history walks by id or time instead of by parent, stops at the wrong "
    "seed, or leaves out the seed's own writes.",
    needs=[Feature.DELTA_CHANNEL],
)
def history(trial: Trial) -> None:
    """Delta history follows parents to each channel's nearest value, on the right branch."""
    ledger, thread = Ledger(trial.driver), trial.thread()
    behind_the_clock = ledger.new_id()
    empty = {"a": CLEARED, "b": CLEARED}
    for ns in ("", "child:1"):
        rows = [ledger.put(thread, {"a": ["plain value"], "b": CLEARED}, ns=ns)]
        rows.append(ledger.put(rows[-1], empty))
        rows.append(ledger.put(rows[-1], empty, id=behind_the_clock))
        rows.append(ledger.put(rows[-1], {"a": CLEARED, "b": []}))
        rows.append(ledger.put(rows[-1], empty))
        rows.append(ledger.put(rows[1], empty))
        rows.append(ledger.put(rows[-1], empty))
        for index, row in enumerate(rows):
            ledger.write(row, ("a", [ns, index]), ("other", 0), ("b", [index]), ("a", ["again"]))
        for row in rows:
            ledger.expect_delta_history(row, "a", "b", "never_written")
    ledger.expect_delta_history(rows[-1])


@suite.check(impact=_REORDERED, cause=_UNSORTED, needs=[Feature.DELTA_CHANNEL, Feature.WRITE_ORDER])
@compared_with_memory
def parallel_nodes(play: Play) -> None:
    """A delta channel written by parallel nodes reloads in the order in which it ran."""
    play.use(graphs.fan_out(play.ran, graphs.delta_channel()))
    for turn in range(3):
        play.invoke({"log": [turn]})


@suite.check(
    impact="A long conversation cannot be loaded after its first snapshot, or loses a turn when "
    "the channel becomes a DeltaChannel.",
    cause="The snapshot loses its type in storage, or old writes are dropped.",
    needs=[Feature.DELTA_CHANNEL],
)
@compared_with_memory
def snapshots(play: Play) -> None:
    """A channel that becomes a delta channel survives snapshots, forks and `durability="exit"`."""
    steps = [graphs.logging(play.ran, name) for name in ("first", "second")]
    play.use(graphs.in_steps(graphs.builder(), *steps))
    play.invoke({"log": ["plain"]})
    play.use(graphs.in_steps(graphs.builder(log=graphs.delta_channel(4)), *steps))
    for durability in ("async", "sync", "exit", "async"):
        play.invoke({"log": [durability]}, durability=durability)
    play.invoke({"log": ["fork"]}, at=play.history()[7].config)
