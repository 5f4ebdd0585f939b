"""`osyra ome reconstruct-thread`."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from osyra_langgraph.cli.connection import Tag, connect, tag_query
from osyra_langgraph.cli.options import AsJson, Workspace
from osyra_langgraph.cli.output import counted, json_text, say
from osyra_langgraph.errors import ConfigurationError, SourceError

if TYPE_CHECKING:
    from osyra_langgraph.backfill.stores.base import Link
    from osyra_langgraph.fidelity.reconstruction import (
        Part,
        RebuiltCheckpoint,
        RebuiltMessage,
        RebuiltThread,
    )


def reconstruct_thread(
    tag: Tag,
    checkpoint_id: Annotated[
        str | None, typer.Option(metavar="ID", help="This checkpoint instead of the latest.")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Every checkpoint, oldest first.")] = False,
    workspace: Workspace = None,
    as_json: AsJson = False,
) -> None:
    """Rebuild a thread from OME alone: its transcript, and a tree of its branches."""
    from osyra_langgraph.fidelity.reconstruction import RebuiltThread

    if every and checkpoint_id is not None:
        raise ConfigurationError("Give --checkpoint-id or --all, not both.")
    with connect(workspace) as client:
        thread = RebuiltThread.of(client.entries(tag_query(client, tag, exact=True)))
    if not thread.records:
        raise SourceError(_why_no_checkpoint(thread, tag))
    wanted = None if every else _wanted_id(thread, tag, checkpoint_id)
    chosen = (found for found in thread.checkpoints() if wanted in (None, found.link.id))
    if as_json:
        _say_as_json(chosen)
        return
    say(f"Thread {tag}")
    for checkpoint in chosen:
        _say_checkpoint(checkpoint, only_changes=every)
    _say_branches(thread, wanted)


def _say_as_json(checkpoints: Iterable["RebuiltCheckpoint"]) -> None:
    """Every line repeats the history, but each message is serialized once."""
    texts: dict[int, str] = {}
    # Kept alive, so that no other object gets their ids.
    serialized: list[RebuiltMessage] = []

    def serialize(message: "RebuiltMessage") -> str:
        serialized.append(message)
        texts[id(message)] = text = json_text(message.as_json())
        return text

    for checkpoint in checkpoints:
        opening = json_text(replace(checkpoint, messages=[]).as_json()).removesuffix("]}")
        listed = ", ".join([texts.get(id(m)) or serialize(m) for m in checkpoint.messages])
        print(opening, listed, "]}", sep="")


def _why_no_checkpoint(thread: "RebuiltThread", tag: str) -> str:
    if thread.claims:
        return f"The tag {tag} has claims but no checkpoint; see `osyra ome list-by-tag`."
    return f"OME has no thread with the tag {tag}."


def _wanted_id(thread: "RebuiltThread", tag: str, checkpoint_id: str | None) -> str:
    if checkpoint_id is None:
        if latest := _latest_id(thread):
            return latest
        raise SourceError(f"The tag {tag} has only checkpoints of subgraphs so far; use --all.")
    checkpoint_id = checkpoint_id.strip()
    if all(found != checkpoint_id for _, found in thread.records):
        raise SourceError(f"The tag {tag} has no checkpoint {checkpoint_id}.")
    return checkpoint_id


def _latest_id(thread: "RebuiltThread") -> str | None:
    return max((found for ns, found in thread.records if not ns), default=None)


def _say_checkpoint(checkpoint: "RebuiltCheckpoint", only_changes: bool) -> None:
    link, record = checkpoint.link, checkpoint.record
    facts = [f"step {record['step']}", counted(len(checkpoint.messages), "message")]
    facts += [f"in {link.ns}"] if link.ns else []
    facts += [f"parent {link.parent_id}"] if link.parent_id else []
    facts += [checkpoint.status.replace("_", " ")] if checkpoint.status != "live" else []
    say()
    say(f"Checkpoint {link.id} ({', '.join(facts)})")
    if only_changes:
        _say_changes(checkpoint)
    else:
        for position, message in enumerate(checkpoint.messages):
            _say_message(position, message)
    for gap in record["gaps"]:
        if "field" in gap:
            say(f"  [gap: state field {gap['field']}, {gap['reason']}]")


def _say_changes(checkpoint: "RebuiltCheckpoint") -> None:
    position = 0
    for step in checkpoint.record["messages"]:
        if isinstance(step[0], int):
            start, stop = step
            say(f"  [keeps {counted(stop - start, 'earlier message')}, from #{start}]")
            position += stop - start
        else:
            _say_message(position, checkpoint.messages[position])
            position += 1


def _say_message(position: int, message: "RebuiltMessage") -> None:
    own = message.own
    heading = [f"#{position}", own.label("role") or "?"]
    heading += [f"(answers {call_id})"] if (call_id := own.label("tool_call_id")) else []
    heading += ["[error]"] if own.label("status") == "error" else []
    say(f"  {' '.join(heading)}")
    # The bar keeps a line of stored text from passing for one of ours.
    lines = own.claim["body"].replace("\r\n", "\n").split("\n") if own.claim else []
    details = [f"| {line.expandtabs(4)}" for line in lines if lines != [""]]
    details += [] if own.claim else [_gap_text(own)]
    details += map(_call_text, message.calls)
    for gap in message.skipped_blocks:
        details.append(f"[gap: {gap['reason']}, {counted(gap['size'], 'byte')}]")
    for line in details:
        say(f"    {line}")


def _call_text(call: "Part") -> str:
    name, call_id = call.label("role") or "?", call.label("tool_call_id")
    arguments = call.claim["body"] if call.claim else _gap_text(call)
    return f"calls {name.removeprefix('tool:')} {arguments}{f' ({call_id})' if call_id else ''}"


def _gap_text(part: "Part") -> str:
    size = f", {counted(part.skipped['size'], 'byte')}" if part.skipped else ""
    return f"[gap: {part.gap}{size}]"


def _say_branches(thread: "RebuiltThread", shown_id: str | None) -> None:
    from osyra_langgraph.fidelity.branches import BranchTree

    latest_id, links = _latest_id(thread), thread.links

    def label(link: "Link") -> str:
        record = thread.records[link[:2]]
        notes = {
            f"step {record['step']}": True,
            thread.tombstones.get(record["key"], "").replace("_", " "): True,
            "parent not in OME": link.parent_id and ("", link.parent_id) not in thread.records,
            "latest": link.id == latest_id,
            "shown above": link.id == shown_id,
        }
        return f"{link.id}  {', '.join(note for note, holds in notes.items() if note and holds)}"

    say()
    say("Branches")
    outermost = [link for link in links if not link.ns]
    for line in BranchTree(outermost, label, {shown_id or "", latest_id or ""}).lines():
        say(f"  {line}")
    _say_subgraphs(link.ns for link in links if link.ns)


def _say_subgraphs(namespaces: Iterable[str]) -> None:
    sizes = Counter(
        " > ".join(level.partition(":")[0] for level in ns.split("|")) for ns in namespaces
    )
    for name, size in sizes.items():
        say(f"  Subgraph {name}: {counted(size, 'checkpoint')} (see --all)")
