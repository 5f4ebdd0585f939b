"""What the start of a run does to the state: keys that it drops, and values that it wipes."""

from collections.abc import Iterator
from typing import Any

from osyra_langgraph.fidelity.audit.findings import Finding, Kind
from osyra_langgraph.fidelity.history import INPUT, Snapshot, triggered_nodes
from osyra_langgraph.mapping.channels import after_overwrite
from osyra_langgraph.mapping.checkpoint import Checkpoint
from osyra_langgraph.mapping.conversation import read_write
from osyra_langgraph.mapping.messages import REMOVAL
from osyra_langgraph.mapping.values import plain
from osyra_langgraph.mapping.view import View

_NULL, _EMPTY_OBJECT = "null", "{}"
_EMPTY = (_NULL, _EMPTY_OBJECT, "[]", '""')
# LangGraph computes these itself, so a state passed back in loses nothing by them.
_MANAGED = ("is_last_step", "remaining_steps")


class InputCheck:
    """Only of the outermost graph: a subgraph is meant to take just a part of its input."""

    def __init__(self) -> None:
        # By the latest checkpoint of a run: the fields that its input emptied and no node refilled.
        self._unfilled: dict[str | None, list[Finding]] = {}

    def see(self, snapshot: Snapshot, parent: Snapshot | None) -> Iterator[Finding]:
        link, checkpoint, view = snapshot.link, snapshot.checkpoint, snapshot.view
        if link.ns or not (checkpoint and view and parent and parent.checkpoint and parent.view):
            return
        for name in _vanished(view, checkpoint, parent.view, parent.checkpoint):
            detail = f"{name!r} is gone, since the graph that ran here does not have that field"
            yield Finding(Kind.STATE_WIPED, link, detail, name)
        if view.source != "loop":
            return
        suspects = self._unfilled.pop(link.parent_id, [])
        if INPUT in parent.checkpoint.values and INPUT in triggered_nodes(
            checkpoint, parent.checkpoint
        ):
            given = _given(parent.checkpoint, checkpoint)
            for name in _dropped(given, checkpoint, parent.checkpoint):
                detail = f"the input's key {name!r} never reached the state"
                yield Finding(Kind.INPUT_DROPPED, parent.link, detail, name)
            if _forgot_messages(view, parent.view, given):
                detail = f"the run's input replaced all {len(parent.messages):,} earlier messages"
                yield Finding(Kind.STATE_WIPED, link, detail, view.messages_channel)
            for name, is_certain in _emptied(view, parent.view, given):
                finding = Finding(Kind.STATE_WIPED, link, f"the run's input emptied {name!r}", name)
                if is_certain:
                    yield finding
                else:
                    suspects.append(finding)
        if suspects := [found for found in suspects if _json(view, found.field or "") in _EMPTY]:
            self._unfilled[link.id] = suspects

    def finish(self) -> Iterator[Finding]:
        for findings in self._unfilled.values():
            yield from findings


def _given(start: Checkpoint, applied: Checkpoint) -> dict[str, Any]:
    """The run's input, by state key."""
    given = start.values[INPUT]
    if "__root__" in applied.versions:
        return {"__root__": given}
    given = given if isinstance(given, dict) else plain(given)
    return given if isinstance(given, dict) else {}


def _dropped(given: dict[str, Any], applied: Checkpoint, start: Checkpoint) -> Iterator[str]:
    for name, value in given.items():
        unchanged = applied.versions.get(name) == start.versions.get(name)
        if unchanged and name not in _MANAGED and plain(value) not in (None, []):
            yield str(name)


def _vanished(view: View, checkpoint: Checkpoint, before: View, old: Checkpoint) -> Iterator[str]:
    """An ephemeral field gets a new version as it empties; a forgotten one does not."""
    for name in before.fields.keys() - view.fields.keys() - view.delta_channels:
        untouched = checkpoint.versions.get(name) in (None, old.versions.get(name))
        if untouched and _json(before, name) not in _EMPTY:
            yield name


def _forgot_messages(view: View, before: View, given: dict[str, Any]) -> bool:
    earlier = {(message.kind, message.text) for message in before.conversation.messages}
    earlier_ids = {message.id for message in before.conversation.messages} - {None}
    if not earlier or any(
        message.id in earlier_ids or (message.kind, message.text) in earlier
        for message in view.conversation.messages
    ):
        return False
    write = given.get(view.messages_channel or "")
    is_asked_for = after_overwrite([write])[0] or REMOVAL in [m.kind for m in read_write(write)]
    return not is_asked_for


def _emptied(view: View, before: View, given: dict[str, Any]) -> Iterator[tuple[str, bool]]:
    """Each field that the input emptied, and whether that is a loss even if a node refills it.

    Inputs often reset a scratch field, or an optional one to None, while the rest carries on.
    """
    held = [name for name in before.fields if _json(before, name) not in _EMPTY]
    nothing_kept = not before.conversation.messages and all(
        name in given and _json(view, name) != _json(before, name) for name in held
    )
    nothing_left = not view.conversation.messages and all(
        field.json in _EMPTY for field in view.fields.values()
    )
    for name in held:
        if name not in given or name not in view.fields or after_overwrite([given[name]])[0]:
            continue
        now = _json(view, name)
        if now in _EMPTY and (now != _NULL or nothing_left):
            yield name, now == _EMPTY_OBJECT or nothing_kept


def _json(view: View, name: str) -> str:
    return view.fields[name].json if name in view.fields else _NULL
