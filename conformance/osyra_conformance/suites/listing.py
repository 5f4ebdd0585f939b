"""`list` and its arguments."""

from asyncio import AbstractEventLoop
from itertools import product
from typing import Any

from osyra_conformance.checks import Suite
from osyra_conformance.driver import Mode, config
from osyra_conformance.ledger import Ledger
from osyra_conformance.problems import NotApplicable, expect
from osyra_conformance.trial import Trial
from osyra_langgraph.compat import Feature

suite = Suite("list", capability="history", position=30)

# Each is close enough to another to match it by prefix, pattern, case, or as text.
FILTER_VALUES: tuple[Any, ...] = (
    *("ab", "abc", "AB", "a%", "a_", "a*", "a b", "", "it's", 'say "hi"', "é", "😀", "back\\slash"),
    *("7", 7, 70, -1, 2.5, "true"),
)


@suite.check(
    impact="get_state_history shows steps out of order, or a subgraph's among its parent's.",
    cause="No ORDER BY on the id; or '' is treated as 'no namespace', or the reverse.",
)
def scope(trial: Trial) -> None:
    """`list` gives the newest first, from one namespace or, if none is named, from all."""
    ledger, thread = Ledger(trial.driver), trial.thread()
    namespaces = ("", "child:1", "child:1|grandchild:2")
    rows = [ledger.put(thread, ns=ns) for ns in namespaces]
    for row in list(rows):
        rows += ledger.chain(row, 4)
    ledger.put(rows[0])
    ledger.put(trial.thread())
    for ns in (*namespaces, "child", None):
        ledger.expect_list(thread, ns)


@suite.check(
    impact="Asking for one checkpoint's history gives the whole thread.",
    cause="list ignores config['configurable']['checkpoint_id'].",
)
def by_id(trial: Trial) -> None:
    """With a checkpoint id in the config, `list` gives that checkpoint alone."""
    ledger, thread = Ledger(trial.driver), trial.thread()
    _, middle, _ = ledger.chain(thread, 3)
    ledger.expect_list(thread, "", middle.key.id)
    ledger.expect_list(thread, None, middle.key.id)
    ledger.expect_list(thread, "", ledger.new_id())


@suite.check(
    impact="Paging through history skips or repeats checkpoints; subgraph replay picks wrongly.",
    cause="The limit is applied before the filter or `before`, or `before` is inclusive, or is "
    "looked up instead of compared, or the filter drops falsy values.",
)
def arguments_combined(trial: Trial) -> None:
    """`filter`, `before` and `limit` work alone and in every combination."""
    ledger, thread = Ledger(trial.driver), trial.thread()
    rows = [ledger.put(thread, parity=0)]
    for index in range(1, 6):
        ledger.put(thread, {f"channel{index}": []}, ns="child:1", parity=0)
        never_stored = ledger.draft(rows[-1]) if index == 3 else None
        rows.append(ledger.put(rows[index // 2], parity=index % 2))
        rows += [never_stored] if never_stored else []
    filters: list[dict[str, Any] | None] = [None, {}, {"parity": 0}]
    befores = [None, rows[0], rows[4], rows[-1]]
    for ns, wanted, before, limit in product(("", None), filters, befores, (None, 1, 2, 50)):
        ledger.expect_list(thread, ns, filter=wanted, before=before, limit=limit)


@suite.check(
    impact="A page of size zero returns the whole history.",
    cause="`if limit:` instead of `if limit is not None:`.",
    needs=[Feature.ZERO_LIMIT],
)
def zero_limit(trial: Trial) -> None:
    """`limit=0` gives nothing."""
    ledger, thread = Ledger(trial.driver), trial.thread()
    ledger.chain(thread, 2)
    ledger.expect_list(thread, limit=0)


@suite.check(
    impact="Searching history by metadata misses checkpoints, or finds another user's.",
    cause="The filter runs on serialized text, compares as strings or patterns, knows only "
    "some keys, drops falsy values, or needs just one key to match.",
)
def filters(trial: Trial) -> None:
    """A filter matches exactly, on any key, and on all its keys at once."""
    ledger, thread = Ledger(trial.driver), trial.thread()
    row = ledger.put(thread, done=False, team=["a"], origin={"app": "web"})
    for value in FILTER_VALUES:
        row = ledger.put(row, label=value, done=True, team=["b"], origin={"app": "cli"})
    ledger.put(row, nested={"label": "ab"}, other="ab")
    hyphenated: dict[str, Any] = {"user-id": "ada"}
    ledger.put(row, **hyphenated)
    for wanted in (
        *({"label": value} for value in FILTER_VALUES),
        {"source": "input"},
        {"step": 0},
        {"step": 1},
        {"done": False},
        {"done": True},
        {"team": ["a"]},
        {"origin": {"app": "web"}},
        {"source": "loop", "label": "ab"},
        {"source": "input", "label": "ab"},
        hyphenated,
        {"unknown": "ab"},
    ):
        ledger.expect_list(thread, filter=wanted)


@suite.check(
    impact="Administration, export and migration tools cannot find threads.",
    cause="list assumes that it is always given a config.",
)
def all_threads(trial: Trial) -> None:
    """`list(None)` searches every thread."""
    ledger = Ledger(trial.driver)
    ours = {"owner": trial.thread()}  # The database may hold other people's threads.
    for ns in ("", "", "child:1"):
        first, last = ledger.chain(trial.thread(), 2, ns=ns, **ours)
        ledger.write(last, ("text", ns))
    ledger.put(trial.thread())
    ledger.expect_list(None, None, filter=ours)
    ledger.expect_list(None, None, filter=ours, limit=3)
    ledger.expect_list(None, None, filter=ours, before=first)
    expect("the length of list(None, limit=2)", len(trial.driver.call("list", None, limit=2)), 2)


@suite.check(
    impact="After a loop over history ends early, the next step blocks for ever.",
    cause="list takes a lock or a connection, and gives it back only if it runs to its end.",
)
def closed_early(trial: Trial) -> None:
    """The saver still works after a listing is closed half-way."""
    members = [member for layer in trial.driver.layers for member in vars(layer).values()]
    if trial.mode is Mode.SYNC and any(isinstance(each, AbstractEventLoop) for each in members):
        # Like the official async savers, which leave the wrapped one to the garbage collector.
        raise NotApplicable("its sync listing only wraps the async one")
    ledger, thread = Ledger(trial.driver), trial.thread()
    *_, last = ledger.chain(thread, 3)
    for _ in range(12):  # More than a small connection pool holds.
        with trial.driver.paused_listing(config(thread)):
            trial.journal.remark("take one checkpoint from a listing, and close it")
    ledger.put(last)
    ledger.verify()
