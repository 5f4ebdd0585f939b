"""What the saver does when its serializer is replaced, or fails."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any

from osyra_conformance.checks import Suite
from osyra_conformance.ledger import Ledger
from osyra_conformance.problems import Corruption, NotRun, Refusal
from osyra_conformance.serde_probe import MARK, serde_probe
from osyra_conformance.trial import Trial
from osyra_langgraph.compat import Feature

suite = Suite("faults", capability="error handling", position=80)

_NO_WAY_IN = "the saver did not use the serializer that it was given, so there is no way in"
_ERRORS = (ValueError, ConnectionError)


@suite.check(
    capability="custom serializer",
    impact="EncryptedSerializer leaves state in plain text, or makes it unreadable.",
    cause="Some path uses a serializer of its own, or assumes the type tag instead of storing it.",
)
def custom_serde(trial: Trial) -> None:
    """Channel values and writes both pass through the serializer that the saver was given."""
    with serde_probe(trial) as probe:
        probe.seals = True
        ledger = Ledger(trial.driver)
        row = ledger.put(trial.thread(), {"secret": [MARK]})
        for_values = probe.dumped
        ledger.write(row, ("secret", [MARK, "pending"]))
        ledger.verify()
        if not probe.dumped and not probe.given_to_constructor:
            raise NotRun(_NO_WAY_IN)
        for what, count in (("channel value", for_values), ("write", probe.dumped - for_values)):
            if not count:
                raise Corruption(
                    f"a {what} bypassed the saver's serde", "a call of dumps_typed", "none"
                )


@suite.check(
    impact="One failed read looks like a new thread, so the conversation silently starts over.",
    cause="`except Exception: return None`, or unreadable rows are skipped.",
)
def failed_read(trial: Trial) -> None:
    """A read that fails raises; it never gives nothing, less or something older."""
    with serde_probe(trial) as probe:
        ledger = Ledger(trial.driver)
        in_value = ledger.put(ledger.put(trial.thread()), {"text": [MARK]})
        in_write = ledger.put(ledger.put(trial.thread()))
        ledger.write(in_write, ("text", ["readable"]), ("text", [MARK]))
        in_metadata = ledger.put(ledger.put(trial.thread()), label=MARK)
        reads: list[Callable[[], None]] = []
        for row in (in_value, in_write, in_metadata):
            reads += [
                partial(ledger.expect_get, row.key.thread),
                partial(ledger.expect_get, *row.key),
                partial(ledger.expect_list, row.key.thread),
                partial(ledger.expect_list, row.key.thread, filter={"source": "loop"}),
            ]
        if Feature.DELTA_CHANNEL.available:
            child = ledger.put(ledger.put(trial.thread(), {"delta": [MARK]}), {"delta": []})
            reads.append(partial(ledger.expect_delta_history, child, "delta"))
        for error, probe.loads_fail_for_all in product(_ERRORS, (False, True)):
            probe.load_error = error("injected")
            trial.journal.remark(f"from here on, serde.loads_typed raises {error.__name__}")
            for read in reads:
                with suppress(Refusal):
                    read()
        probe.load_error = None
        if not probe.errors_raised:
            raise NotRun(_NO_WAY_IN)
        trial.journal.remark("the serializer works again")
        ledger.verify()


@suite.check(
    impact="One failed read during a write wipes the thread's history.",
    cause="A read-modify-write takes an unreadable document for an empty one.",
)
def write_during_failed_reads(trial: Trial) -> None:
    """A write made while reads fail either raises or keeps what was there."""
    with serde_probe(trial) as probe:
        ledger = Ledger(trial.driver)
        row = ledger.put(ledger.put(trial.thread(), {"text": [MARK]}))
        ledger.write(row, ("text", "earlier"), task=1)
        if not probe.dumped:
            raise NotRun(_NO_WAY_IN)
        following = ledger.draft(row)
        writes: list[Callable[[], Any]] = [
            partial(ledger.write, row, ("text", "later"), task=2),
            partial(ledger.store, following),
        ]
        for write in writes:
            probe.load_error, probe.loads_fail_for_all = ValueError("injected"), True
            trial.journal.remark("serde.loads_typed raises during the next call")
            refused = _refuses(write)
            probe.load_error = None
            if refused:
                write()
        ledger.verify()


@suite.check(
    impact="A step that was not saved looks saved, or leaves a thread that cannot be loaded.",
    cause="The error is logged and swallowed; or the row, index or 'latest' pointer is written "
    "before the values, outside a transaction; or a lock is not released.",
)
def failed_write(trial: Trial) -> None:
    """A write that fails raises, a failed `put` leaves nothing, and a retry works."""
    with serde_probe(trial) as probe:
        ledger = Ledger(trial.driver)
        row = ledger.put(trial.thread(), {"a": ["old"], "m": ["old"], "z": ["old"]})
        for error in _ERRORS:
            changed = {"a": ["new"], "m": [MARK, error.__name__], "z": ["new"]}
            following = ledger.draft(row, changed)
            writes: list[Callable[[], Any]] = [
                partial(ledger.write, row, ("m", [MARK])),
                partial(ledger.store, following),
            ]
            for write in writes:
                probe.dump_error, before = error("injected"), probe.errors_raised
                trial.journal.remark(f"serde.dumps_typed raises {error.__name__} in the next call")
                _refuses(write)
                probe.dump_error = None
                if probe.errors_raised == before:
                    raise NotRun(_NO_WAY_IN)
                ledger.verify()
                ledger.expect_get(*following.key)
                write()
                ledger.verify()
            row = following
        probe.dump_error = ValueError("injected")
        trial.journal.remark("serde.dumps_typed raises if it is given this metadata")
        _refuses(partial(ledger.put, row, label=MARK))
        probe.dump_error = None
        ledger.verify()


class _Handle:
    """Like a socket or a client: no serializer of LangGraph's can store it."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Handle)


@suite.check(
    impact="A value that cannot be stored is dropped or turned into text, and nobody is told.",
    cause="`default=str`, or an `except` around serialization.",
)
def unstorable_value(trial: Trial) -> None:
    """A value that cannot be serialized is refused, not dropped or turned into text."""
    ledger = Ledger(trial.driver)
    row = ledger.put(trial.thread())
    _refuses(partial(ledger.write, row, ("handle", _Handle())))
    _refuses(partial(ledger.put, row, {"text": ["new"], "handle": _Handle()}))
    ledger.verify()


def _refuses(write: Callable[[], Any]) -> bool:
    """The model is updated only if the saver accepts, so either answer can be verified."""
    try:
        write()
    except Refusal:
        return True
    return False
