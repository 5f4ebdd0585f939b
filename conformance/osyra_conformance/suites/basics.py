"""Putting a checkpoint and getting it back."""

from dataclasses import replace
from itertools import pairwise

from osyra_conformance.checks import Suite
from osyra_conformance.driver import Mode, config
from osyra_conformance.ledger import CLEARED, Ledger, key_of
from osyra_conformance.namespaces import in_each_namespace
from osyra_conformance.problems import Corruption, expect
from osyra_conformance.trial import Trial
from osyra_langgraph.compat import Feature

suite = Suite("basics", capability="checkpoints", position=10)


@suite.check(
    impact="No graph can run on this saver.",
    cause="The factory fails, setup() was not called, or a required method is missing. "
    "A saver that is only sync or only async should raise NotImplementedError from the other half.",
)
def usable(trial: Trial) -> None:
    """The saver opens, a new thread is empty, and a first checkpoint comes back."""
    ledger, thread = Ledger(trial.driver), trial.thread()
    ledger.expect_get(thread)
    ledger.expect_list(thread)
    ledger.put(thread)
    ledger.verify()
    if trial.modes == (Mode.SYNC,):
        trial.note("The saver is sync only, so ainvoke and astream cannot use it.")
    if trial.modes == (Mode.ASYNC,):
        trial.note("The saver is async only, so invoke cannot use it, not even in a subgraph.")


@suite.check(
    impact="Nodes run again or not at all, and history shows the wrong steps.",
    cause="The checkpoint is rebuilt from chosen fields instead of being stored whole, or "
    "checkpoints are ordered by their time instead of their id.",
)
def every_field(trial: Trial) -> None:
    """Every field of a checkpoint, its metadata and its parent come back."""
    ledger = Ledger(trial.driver)
    ledger.compares_all_fields = True
    empty = ledger.put(trial.thread(), {})
    *_, latest = ledger.chain(empty, 3)
    ledger.chain(empty.key.thread, 2, ns="child:1", parents={"": empty.key.id})
    ledger.verify()
    for where, row in ((empty.config, empty), (config(empty.key.thread), latest)):
        checkpoint = trial.driver.call("get", where)
        expect("the values from get", checkpoint and checkpoint["channel_values"], row.values)


@suite.check(
    impact="update_state hands out a config that points to the wrong checkpoint.",
    cause="put returns the config that it was given, or leaves out the namespace.",
)
def returned_config(trial: Trial) -> None:
    """`put` returns the config of the checkpoint that it stored."""
    ledger = Ledger(trial.driver)
    for ns in ("", "child:1"):
        parent = ledger.put(trial.thread(), ns=ns)
        row = ledger.draft(parent)
        returned = trial.driver.call(
            "put", parent.config, row.checkpoint, row.metadata, row.new_versions
        )
        expect("the config that put returns", returned and key_of(returned), row.key)


@suite.check(
    impact="A run resumes from an old state and forgets what came after.",
    cause="'Latest' follows arrival, a timestamp or the step, not the greatest checkpoint id.",
)
@in_each_namespace
def latest_is_greatest_id(ledger: Ledger, thread: str, ns: str) -> None:
    """The latest checkpoint is the one with the greatest id, whenever it arrived."""
    first, second, third, fourth = (ledger.new_id() for _ in range(4))
    root = ledger.put(thread, ns=ns, id=first)
    newest = ledger.put(root, id=fourth)
    ledger.put(ledger.put(newest, id=second), id=third)  # As from a host whose clock is behind.
    ledger.put(thread, ns="child:1")
    ledger.verify()
    ledger.expect_list(thread, ns, before=newest, limit=2)


@suite.check(
    impact="Time travel to a wrong id silently continues from some other state.",
    cause="A lookup by id falls back to the latest, or ignores the thread or the namespace.",
)
def lookups(trial: Trial) -> None:
    """`get_tuple` finds a checkpoint only in its own thread and namespace."""
    ledger, thread = Ledger(trial.driver), trial.thread()
    *_, root = ledger.chain(thread, 2)
    child = ledger.put(thread, ns="child:1")
    ledger.expect_get(thread, "", ledger.new_id())
    ledger.expect_get(thread, "", child.key.id)
    ledger.expect_get(thread, "child:1", root.key.id)
    ledger.expect_get(thread, "child:2")
    ledger.expect_get(trial.thread(), "", root.key.id)
    for keys in ({}, {"checkpoint_ns": "", "checkpoint_id": None}):
        found = trial.driver.call("get_tuple", {"configurable": {"thread_id": thread, **keys}})
        ledger.compare(f"get_tuple with a thread id and {keys}", found, root)


@suite.check(
    impact="State fields vanish, or come back after they were cleared.",
    cause="Only the channels in new_versions are stored, and reads do not find the others; "
    "or reads merge in a parent's values without looking at the versions.",
)
@in_each_namespace
def unchanged_channels(ledger: Ledger, thread: str, ns: str) -> None:
    """Channels that did not change keep their values, and cleared ones stay empty."""
    row = ledger.put(thread, {"kept": ["kept"], "word": "kept", "busy": [0], "gone": [1]}, ns=ns)
    for changes in ({"busy": [1]}, {}, {"gone": CLEARED}, {"busy": None}, {"gone": [2]}):
        row = ledger.put(row, changes)
    for step in range(30):
        row = ledger.put(row, {"busy": [step]})
    ledger.verify()


@suite.check(
    impact="After time travel, one branch of a conversation shows the other's messages.",
    cause="Values are stored by channel version, and get_next_version gives both branches the "
    "same one. Add a random suffix; a wrapper must forward get_next_version.",
)
@in_each_namespace
def forks(ledger: Ledger, thread: str, ns: str) -> None:
    """Two children of one checkpoint keep their own values."""
    root = ledger.put(thread, {"text": ["root"], "side": ["root"]}, ns=ns)
    left = ledger.put(ledger.put(root, {"text": ["left"]}), {"side": ["left"]})
    ledger.put(ledger.put(root, {"text": ["right"]}), {"text": ["right again"]})
    ledger.verify()
    ledger.put(left, {"text": ["left again"]})
    ledger.verify()


@suite.check(
    impact="A retried put fails the run, doubles a step or rewinds the thread.",
    cause="put inserts or appends where it should upsert, or resets the checkpoint's writes.",
)
def put_again(trial: Trial) -> None:
    """Putting a checkpoint again replaces it in place and keeps its writes."""
    ledger = Ledger(trial.driver)
    _, middle, last = ledger.chain(trial.thread(), 3, label="first")
    ledger.write(middle, ("text", "pending"))
    ledger.store(last)
    ledger.store(middle)
    ledger.verify()
    ledger.put(middle.key.thread, {"other": ["old"]}, ns="child:1", id=(again := ledger.new_id()))
    ledger.put(middle.key.thread, {"added": ["new"]}, ns="child:1", id=again)
    ledger.store(replace(middle, metadata=middle.metadata | {"label": "second"}))
    ledger.verify()
    for label in ("first", "second"):
        ledger.expect_list(middle.key.thread, filter={"label": label})


@suite.check(
    impact="Threads that were pruned, or written without every step, cannot be continued.",
    cause="A foreign key on the parent, or a parent that is guessed instead of taken from config.",
)
def parent_as_given(trial: Trial) -> None:
    """The parent is the one in the config, even if that is none or was never stored."""
    ledger, thread = Ledger(trial.driver), trial.thread()
    ledger.put(thread, {"first": ["root"]})
    ledger.put(thread, {"second": ["root"]})
    ledger.put(ledger.draft(thread, {}), {"third": ["orphan"]})
    ledger.verify()


@suite.check(
    impact="Nodes stop being triggered once a thread is long enough.",
    cause="Versions are strings without padding, so that '10' sorts before '9'.",
    each_mode=False,
)
def versions_increase(trial: Trial) -> None:
    """Each version from `get_next_version` is greater than the one before."""
    versions = [trial.driver.next_version(None)]
    for step in range(10_100):
        versions.append(trial.driver.next_version(versions[-1], step))
    for current, following in pairwise(versions):
        if not following > current:
            raise Corruption(
                f"get_next_version({current!r}) does not increase", "a greater one", repr(following)
            )


@suite.check(
    impact="History cannot be searched by user, run or any other value from the config.",
    cause="put stores `metadata` as given instead of get_checkpoint_metadata(config, metadata).",
    needs=[Feature.CONFIG_IN_METADATA],
)
def config_metadata(trial: Trial) -> None:
    """Plain values in the config become metadata, without overriding it."""
    ledger, thread = Ledger(trial.driver), trial.thread()
    row = ledger.draft(thread, owner="metadata")
    given = config(thread) | {"metadata": {"user": "ada", "owner": "config"}}
    given["configurable"] |= {"tier": "gold", "__private": "hidden"}
    trial.driver.call("put", given, row.checkpoint, dict(row.metadata), row.new_versions)
    ledger.record(replace(row, metadata=row.metadata | {"user": "ada", "tier": "gold"}))
    ledger.verify()
    ledger.expect_list(thread, filter={"user": "ada"})
    stored = trial.driver.call("get_tuple", row.config).metadata
    expect("a private config value in metadata", stored.get("__private"), None)


@suite.check(
    impact="A thread written by invoke() looks different to ainvoke(), or the reverse.",
    cause="The sync and async methods use different keys, encodings or caches.",
    each_mode=False,
)
def modes_agree(trial: Trial) -> None:
    """Sync and async methods see each other's checkpoints and writes."""
    trial.need_modes(*Mode)
    ledger = Ledger(trial.driver)
    row = ledger.put(trial.thread(), {"kept": [b"\xff"]})
    for task, writer in enumerate(trial.drivers * 2):
        ledger.driver = writer
        ledger.write(row, ("text", [task]), task=task)
        row = ledger.put(row)
        ledger.write(row, ("text", [b"\xfe"]), task=task)
        for ledger.driver in trial.drivers:
            ledger.verify()
