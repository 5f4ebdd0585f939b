"""What goes in comes out, whatever it is."""

import base64
import random
from copy import deepcopy
from dataclasses import replace
from itertools import product
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage

from osyra_conformance import samples
from osyra_conformance.checks import Suite
from osyra_conformance.driver import config
from osyra_conformance.ledger import Ledger
from osyra_conformance.model import SPECIAL_CHANNELS, Row
from osyra_conformance.problems import expect
from osyra_conformance.trial import Trial
from osyra_langgraph.compat import Feature

suite = Suite("values", capability="values", position=60)


def _round_trip(trial: Trial, values: dict[str, Any]) -> None:
    """As channel values, changed and unchanged, and as pending writes."""
    values = samples.storable(values, trial.saver.serde)
    ledger = Ledger(trial.driver)
    row = ledger.put(trial.thread(), values)
    ledger.write(row, *values.items())
    ledger.put(row, {"later": [1]})
    ledger.verify()


@suite.check(
    impact="State silently changes value or type between steps.",
    cause="Falsy values are taken for missing ones, or the store guesses types or rounds numbers.",
)
def plain(trial: Trial) -> None:
    """Empty, falsy, precise and look-alike JSON values keep their value and type."""
    _round_trip(trial, samples.plain_values())


@suite.check(
    impact="Bytes, dates, sets and application objects come back as something else, or not at all.",
    cause="json.dumps instead of self.serde, bytes stored as text, times rounded, "
    "or the type tag or the compression is guessed instead of stored.",
)
def rich(trial: Trial) -> None:
    """Everything that LangGraph's serializer round-trips comes back as it was."""
    _round_trip(trial, samples.rich_values())


@suite.check(
    impact="Agents fail on their second turn, or lose tool calls and ids.",
    cause="One read method, often the async twin or list, does not go through self.serde.",
)
def messages(trial: Trial) -> None:
    """Messages come back as message objects with all their fields."""
    _round_trip(trial, samples.messages())


@suite.check(
    impact="A plan or a ranking that is kept in a dict is worked through in another order.",
    cause="Values are stored with sorted keys, or in a column type such as JSONB that sorts them.",
)
def key_order(trial: Trial) -> None:
    """A dict within a value keeps the order of its keys."""
    plan = {"write": 1, "review": 2, "10": 3, "9": 4, "deploy": 5}
    ledger = Ledger(trial.driver)
    ledger.write(row := ledger.put(trial.thread(), {"plan": plan}), ("plan", plan))
    ledger.verify()
    found = trial.driver.call("get_tuple", row.config)
    expect("the order of a value's keys", [*found.checkpoint["channel_values"]["plan"]], [*plan])
    expect("the order of a write's keys", [*found.pending_writes[0][2]], [*plan])


@suite.check(
    impact="Steps, parents and application labels in history are wrong or missing.",
    cause="Metadata is flattened to strings, has its numbers rounded, is cut to known keys or to "
    "a length, or is merged with an earlier one.",
)
def metadata(trial: Trial) -> None:
    """Any JSON comes back from metadata, with the checkpoint that it was put with."""
    ledger = Ledger(trial.driver)
    values: dict[str, Any] = samples.plain_values() | {"long": "é" * 70_000}
    del values["deep"]  # JSON columns limit nesting, and metadata has no use for it.
    ledger.put(ledger.put(trial.thread(), **values))
    ledger.verify()


@suite.check(
    impact="Later steps rewrite history, since nodes change their state in place.",
    cause="The saver keeps, caches or hands out live objects, or pops from its arguments.",
)
def no_aliasing(trial: Trial) -> None:
    """The saver neither changes its arguments nor shares objects with its callers."""
    ledger = Ledger(trial.driver)

    def change_arguments(*originals: Any) -> None:
        assert ledger.last_call
        passed = ledger.last_call.args[: len(originals)]
        expect(f"an argument, after {ledger.last_call.entry.name},", passed, originals)
        _scribble(passed)

    values = {"tree": {"leaves": [1]}, "word": "a", "messages": [HumanMessage("hi", id="1")]}
    values["worth_caching"] = [random.Random(0).randbytes(10_000).hex()]
    first = ledger.put(trial.thread(), {})
    row = ledger.put(first, values, tags=["a"])
    change_arguments(first.config, row.checkpoint, row.metadata, row.new_versions)
    ledger.write(row, *deepcopy(values).items())
    change_arguments(row.config, list(values.items()))
    ledger.verify()
    trial.journal.remark("change, in place, what get_tuple and list returned")
    for where, method in product((row.config, config(row.key.thread)), ("get_tuple", "list")):
        found = trial.driver.call(method, passed := deepcopy(where))
        expect(f"the config, after {method},", passed, where)
        _scribble(found)
    ledger.verify()


def _scribble(value: Any) -> None:
    if isinstance(value, BaseMessage):
        value.content = "changed"
    elif isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            _scribble(inner)
        if not isinstance(value, tuple):
            value.clear()


@suite.check(
    impact="A thread with a screenshot or a document in it cannot be saved, or not read again.",
    cause="A limit on a column, item, packet or aggregate, or pieces joined in the wrong order.",
    patience=4,
    quick=False,
)
def large(trial: Trial) -> None:
    """Values of 100 KB, 1 MB and 6 MB come back whole."""
    noise = random.Random(trial.settings.seed)
    for size in (100_000, 1_000_000, 6_000_000):
        text = base64.b64encode(noise.randbytes(size * 3 // 4)).decode()
        ledger = Ledger(trial.driver)
        row = ledger.put(trial.thread(), {"document": [text]})
        ledger.write(row, ("document", noise.randbytes(size)))
        ledger.verify()
        trial.delete_threads()


@suite.check(
    impact="A long conversation loses messages, or history and writes end where a page was full.",
    cause="Lists are trimmed, a page limited in bytes is taken for the whole answer, or a value "
    "that shrinks leaves its old tail behind. Or large values are cached and not copied.",
    patience=4,
    quick=False,
)
def bulky(trial: Trial) -> None:
    """Long lists, several large values together and a value that shrinks all come back whole."""
    conversation = [HumanMessage("hello", id=str(number)) for number in range(130)]
    _round_trip(trial, {"messages": conversation, "numbers": list(range(1050))})
    noise = random.Random(trial.settings.seed)
    ledger, rows = Ledger(trial.driver), []
    after: Row | str = trial.thread()
    for task in range(5):  # Each fits in any item, and together they pass a page of 1 MB.
        rows.append(after := ledger.put(after, {"document": [noise.randbytes(280_000)]}))
        ledger.write(rows[0], (SPECIAL_CHANNELS[-1], noise.randbytes(280_000)), task=task)
    ledger.verify()
    trial.journal.remark("change, in place, what list returned")
    _scribble(trial.driver.call("list", config(rows[0].key.thread)))
    if Feature.FIRST_WRITE_WINS.available:
        ledger.write(rows[0], (SPECIAL_CHANNELS[-1], "short"), task=4)
    ledger.store(replace(rows[-1], metadata=rows[-1].metadata | {"label": "long " * 1000}))
    ledger.store(rows[-1])
    ledger.verify()


@suite.check(
    impact="Threads from before an upgrade cannot be read, or LangGraph skips their migration.",
    cause="The saver requires a field that some formats lack, or rewrites `v`.",
    needs=[Feature.SENDS_IN_CHANNEL],
)
def older_formats(trial: Trial) -> None:
    """Checkpoints in formats 1 to 3 are kept as they are, and newer ones can follow them."""
    ledger = Ledger(trial.driver)
    row = ledger.draft(trial.thread(), {"text": ["old"], "start:node": "__start__"})
    for number in (1, 2, 3):
        checkpoint: dict[str, Any] = row.checkpoint | {"v": number, "pending_sends": []}
        del checkpoint["updated_channels"]
        row = ledger.draft(ledger.store(replace(row, checkpoint=checkpoint)))
    ledger.store(row)
    ledger.verify()
