"""Generated sequences of calls, checked against the reference model."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule

from osyra_conformance.checks import Suite
from osyra_conformance.ledger import CLEARED, Ledger
from osyra_conformance.model import SPECIAL_CHANNELS, Row
from osyra_conformance.problems import NotApplicable
from osyra_conformance.search import Search
from osyra_conformance.trial import Trial
from osyra_langgraph.compat import Feature

suite = Suite("model", capability="any sequence of calls", position=160)

# Rules take small numbers and index into what exists, so cases shrink well and replay alike.
picks = st.integers(0, 7)
modes = st.integers(0, 1)
namespaces = st.sampled_from(["", "child:1", "child:1|inner:2"])
channels = st.sampled_from("abc")
# Not None: the official savers disagree on whether it is a delta channel's seed.
values = st.sampled_from([["x"], ["y"], {"k": [1]}, [], "text", 0, b"\xff"])
changes = st.dictionaries(channels, values | st.just(CLEARED), max_size=2)
batches = st.lists(st.tuples(channels, values), min_size=1, max_size=3) | st.tuples(
    st.tuples(st.sampled_from(SPECIAL_CHANNELS), values)
)
when_stored = precondition(lambda self: self.ledger.model.rows)


class SaverMachine(RuleBasedStateMachine):
    def __init__(self, trial: Trial, search: Search) -> None:
        super().__init__()
        self.trial = trial
        self.search = search
        self.ledger = Ledger(trial.driver)
        self.threads = [trial.thread(), trial.thread()]
        self.owner = self.threads[0]

    @contextmanager
    def step(self, mode: int) -> Iterator[Ledger]:
        self.ledger.driver = self.trial.drivers[mode % len(self.trial.modes)]
        with suppress(NotApplicable), self.search.step():
            yield self.ledger

    def thread(self, pick: int) -> str:
        return self.threads[pick % len(self.threads)]

    def row(self, pick: int) -> Row:
        rows = list(self.ledger.model.rows.values())
        return rows[-1 - pick % len(rows)]

    def draft(self, after: Row | str, changed: dict[str, Any], run: int, ns: str = "") -> Row:
        return self.ledger.draft(after, changed, ns=ns, owner=self.owner, run_id=self.run_id(run))

    def run_id(self, run: int) -> str:
        return f"{self.owner}-run{run % 3}"

    @rule(mode=modes, thread=picks, ns=namespaces, changed=changes, run=picks)
    def put_next(self, mode: int, thread: int, ns: str, changed: dict[str, Any], run: int) -> None:
        with self.step(mode) as ledger:
            latest = ledger.model.select(self.thread(thread), ns)
            ledger.store(self.draft(latest[0] if latest else self.thread(thread), changed, run, ns))

    @when_stored
    @rule(mode=modes, parent=picks, changed=changes, run=picks, early=st.none() | batches)
    def put_child(self, mode: int, parent: int, changed: Any, run: int, early: Any) -> None:
        with self.step(mode) as ledger:
            row = self.draft(self.row(parent), changed, run)
            if early:
                ledger.write(row, *early)
            ledger.store(row)

    @when_stored
    @rule(mode=modes, row=picks)
    def put_again(self, mode: int, row: int) -> None:
        with self.step(mode) as ledger:
            if self.row(row).parent_key not in ledger.model.removed:
                ledger.store(self.row(row))

    @when_stored
    @rule(mode=modes, row=picks, task=st.integers(1, 3), batch=batches)
    def put_writes(self, mode: int, row: int, task: int, batch: Any) -> None:
        with self.step(mode) as ledger:
            if Feature.FIRST_WRITE_WINS.available or not ledger.model.writes[self.row(row).key]:
                ledger.write(self.row(row), *batch, task=task, path=f"~__pregel_pull, node{task}")

    @rule(mode=modes, thread=picks, ns=namespaces)
    def get_latest(self, mode: int, thread: int, ns: str) -> None:
        with self.step(mode) as ledger:
            ledger.expect_get(self.thread(thread), ns)

    @when_stored
    @rule(
        mode=modes,
        row=picks,
        scope=st.integers(0, 3),
        wanted=st.sampled_from([{}, {"source": "loop"}, {"step": 0}]),
        before=st.none() | picks,
        limit=st.none() | st.integers(1, 3),
    )
    def list_history(
        self, mode: int, row: int, scope: int, wanted: Any, before: int | None, limit: int | None
    ) -> None:
        """`scope` is how many of thread, namespace and id are left out."""
        where: list[Any] = [*self.row(row).key[: 3 - scope], *[None] * scope]
        with self.step(mode) as ledger:
            ledger.expect_list(
                *where,
                filter=wanted if where[0] else wanted | {"owner": self.owner},
                before=None if before is None else self.row(before),
                limit=limit,
            )

    @precondition(lambda self: self.ledger.model.rows and Feature.DELTA_CHANNEL.available)
    @rule(mode=modes, row=picks)
    def delta_history(self, mode: int, row: int) -> None:
        with self.step(mode) as ledger:
            if not ledger.model.removed:  # A saver may bridge the gap that a removal leaves.
                ledger.expect_delta_history(self.row(row), "a", "b")

    @when_stored
    @rule(mode=modes, row=picks, how=st.sampled_from(["delete", "copy", "prune", "roll back"]))
    def manage(self, mode: int, row: int, how: str) -> None:
        thread = self.row(row).key.thread
        with self.step(mode) as ledger:
            if how == "delete" and self.trial.can_delete:
                ledger.delete_thread(thread)
            elif how == "copy":
                ledger.copy_thread(thread, target := self.trial.thread())
                self.threads.append(target)
            elif how == "prune" and not self.looks_like_delta(thread):
                ledger.prune(thread)
            elif how == "roll back":
                ledger.delete_for_runs(self.row(row).metadata["run_id"])

    @when_stored
    @rule(mode=modes)
    def read_everything(self, mode: int) -> None:
        with self.step(mode) as ledger:
            ledger.verify()

    def looks_like_delta(self, thread: str) -> bool:
        """A channel with a version but no value may make prune keep ancestors."""
        rows = self.ledger.model.select(thread)
        return any(row.checkpoint["channel_versions"].keys() - row.values.keys() for row in rows)


@suite.check(
    impact="Some order of calls that a real application makes loses or garbles state.",
    cause="See the reproduction: it is the shortest failing sequence that was found.",
    each_mode=False,
)
def state_machine(trial: Trial) -> None:
    """Any sequence of calls, sync and async mixed, agrees with a reference model."""
    search = Search(trial, examples=6)
    search.machine(lambda: SaverMachine(trial, search))
