"""Behaviour on which LangGraph's own savers disagree. It is described, and never failed."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from osyra_conformance.checks import Suite
from osyra_conformance.driver import config
from osyra_conformance.ledger import Ledger, key_of
from osyra_conformance.model import SPECIAL_CHANNELS
from osyra_conformance.problems import Problem, brief
from osyra_conformance.racing import during_listing
from osyra_conformance.serde_probe import MARK, serde_probe
from osyra_conformance.trial import Trial

suite = Suite("notes", capability="notes", position=1000)


def _get(trial: Trial, where: Any) -> Any:
    return trial.driver.call("get_tuple", where)


def _value(value: Any, trial: Trial) -> str:
    row = Ledger(trial.driver).put(trial.thread(), {"value": value})
    return f"reads as {brief(_get(trial, row.config).checkpoint['channel_values'].get('value'))}"


def _metadata(value: Any, trial: Trial) -> str:
    row = Ledger(trial.driver).put(trial.thread(), value=value)
    return f"reads as {brief(_get(trial, row.config).metadata.get('value'))}"


def _filter(stored: dict[str, Any], wanted: dict[str, Any], trial: Trial) -> str:
    row = Ledger(trial.driver).put(trial.thread(), **stored)
    return "matches" if trial.driver.call("list", row.config, filter=wanted) else "does not match"


def _integer_thread(trial: Trial) -> str:
    number: Any = int(trial.thread().removeprefix("osyra"), 16)
    row = Ledger(trial.driver).draft(trial.own(str(number)))
    trial.driver.call("put", config(trial.own(number)), row.checkpoint, {}, row.new_versions)
    return "becomes a string" if _get(trial, config(str(number))) else "is kept as it is"


def _order_across_namespaces(trial: Trial) -> str:
    ledger, thread = Ledger(trial.driver), trial.thread()
    first = ledger.put(thread)
    ledger.put(thread, ns="child:1")
    ledger.put(first)
    ids = [key_of(each.config).id for each in trial.driver.call("list", config(thread, None))]
    return "is newest first" if ids == sorted(ids, reverse=True) else "is grouped"


def _before_without_id(trial: Trial) -> str:
    thread = Ledger(trial.driver).put(trial.thread()).key.thread
    listed = trial.driver.call("list", config(thread), before=config(thread))
    return "is ignored" if listed else "gives nothing"


def _same_version(trial: Trial) -> str:
    ledger = Ledger(trial.driver)
    row = ledger.put(trial.thread(), {"value": ["old"]})
    ledger.store(replace(row, checkpoint=row.checkpoint | {"channel_values": {"value": ["new"]}}))
    return f"reads as {_get(trial, row.config).checkpoint['channel_values']['value']}"


def _mixed_batch(trial: Trial) -> str:
    ledger = Ledger(trial.driver)
    row = ledger.put(trial.thread())
    for attempt in ("first", "second"):
        ledger.write(row, ("text", attempt), (SPECIAL_CHANNELS[-1], attempt))
    kept = {channel: value for _, channel, value in _get(trial, row.config).pending_writes}
    return f"keeps the {kept[SPECIAL_CHANNELS[-1]]} special write"


def _extra_config(trial: Trial) -> str:
    where = Ledger(trial.driver).put(trial.thread()).config
    where["configurable"]["extra"] = 1
    return "are echoed" if "extra" in _get(trial, where).config["configurable"] else "are dropped"


def _read_while_listing(trial: Trial) -> str:
    row, _ = Ledger(trial.driver).chain(trial.thread(), 2)
    driver = trial.drivers[-1]
    works = during_listing(trial, driver.prepare("get_tuple", row.config), config(row.key.thread))
    return "works" if works else "waits for the listing to end"


def _string_through_serde(trial: Trial) -> str:
    with serde_probe(trial) as probe:
        Ledger(trial.driver).put(trial.thread(), {"value": MARK})
        return "passes through serde" if probe.dumped else "bypasses serde, and so any encryption"


_PROBES: dict[str, Callable[[Trial], str]] = {
    "An integer thread id": _integer_thread,
    "The order of a listing across namespaces": _order_across_namespaces,
    "`before` without a checkpoint id": _before_without_id,
    "A filter of None on a missing key": partial(_filter, {}, {"key": None}),
    "A filter of True on 1": partial(_filter, {"key": 1}, {"key": True}),
    "A filter on part of a dict": partial(_filter, {"key": {"a": 1, "b": 2}}, {"key": {"a": 1}}),
    "A filter key a.b on a nested value": partial(_filter, {"a": {"b": 1}}, {"a.b": 1}),
    "A version put again with another value": _same_version,
    "A repeated batch of ordinary and special writes": _mixed_batch,
    "Extra config keys given to get_tuple": _extra_config,
    "get_tuple during a listing": _read_while_listing,
    "A channel holding 1e22": partial(_value, 1e22),
    "A channel holding -0.0": partial(_value, -0.0),
    "A channel holding NaN": partial(_value, float("nan")),
    "A channel holding a NUL": partial(_value, "a\x00b"),
    "A channel holding a lone surrogate": partial(_value, "a\ud800b"),
    "A datetime in metadata": partial(_metadata, datetime(2024, 1, 2, tzinfo=UTC)),
    "A channel holding a string": _string_through_serde,
}


@suite.check(impact="", cause="", advisory=True, each_mode=False, quick=False)
def differences(trial: Trial) -> None:
    """Describes the saver's behaviour where LangGraph's own savers disagree."""
    for subject, probe in _PROBES.items():
        try:
            trial.note(f"{subject} {probe(trial)}.")
        except Problem as problem:
            trial.note(f"{subject}: {problem}.")
        except (AttributeError, KeyError, TypeError):
            trial.note(f"{subject} is lost.")
        # Odd values must not be left for other checks' listings to stumble on.
        trial.delete_threads()
