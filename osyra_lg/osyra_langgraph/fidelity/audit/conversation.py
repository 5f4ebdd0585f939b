"""The message list: tool calls without a result, and its size."""

import re
from collections.abc import Iterator

from osyra_langgraph.backfill.stores.base import Link
from osyra_langgraph.fidelity.audit.findings import AuditOptions, Finding, Kind
from osyra_langgraph.fidelity.history import ERROR, INTERRUPT, Snapshot, next_nodes
from osyra_langgraph.mapping.messages import Message, ToolCall
from osyra_langgraph.mapping.values import byte_length

_RESULTS = ("tool", "function")
_ID_IN_BLOCK = re.compile(r'[iI]d": "([^"]+)"')
# How many times the limit a whole list may have: conversations are meant to grow.
_LIST_ALLOWANCE = 10


class ConversationCheck:
    def __init__(self, options: AuditOptions) -> None:
        self._limit = options.max_state_bytes
        self._introduced: dict[tuple[str | None, ToolCall], Link] = {}
        self._latest: Snapshot | None = None

    def see(self, snapshot: Snapshot, parent: Snapshot | None) -> Iterator[Finding]:
        link = snapshot.link
        if not link.ns and (self._latest is None or link.id > self._latest.link.id):
            self._latest = snapshot
        for message in snapshot.new_messages(parent):
            for call in () if link.ns else message.calls:
                self._introduced.setdefault((message.id, call), link)
            if snapshot.view and (size := _size(message)) > self._limit:
                detail = f"one {message.kind} message has {size:,} bytes"
                yield Finding(Kind.OVERSIZED, link, detail, snapshot.view.messages_channel)

    def finish(self) -> Iterator[Finding]:
        """Judges the latest state, since that is what the next run builds on."""
        latest = self._latest
        if not (latest and latest.view):
            return
        messages, channel = latest.messages, latest.view.messages_channel
        size = sum(map(_size, messages))
        if size > _LIST_ALLOWANCE * self._limit and channel not in latest.view.delta_channels:
            detail = f"every checkpoint repeats a message list that has reached {size:,} bytes"
            yield Finding(Kind.OVERSIZED, latest.link, detail, channel)
        spoken = [place for place, message in enumerate(messages) if message.kind not in _RESULTS]
        for place, call in _unanswered(messages):
            if place != spoken[-1] or not _may_go_on(latest):
                link = self._introduced.get((messages[place].id, call), latest.link)
                named = f"{call.name} ({call.id})" if call.id else call.name
                detail = f"the call of {named} in message #{place} has no result"
                yield Finding(Kind.UNANSWERED_CALL, link, detail)


def _unanswered(messages: list[Message]) -> list[tuple[int, ToolCall]]:
    # By id, or by name for a call without one. Ids may repeat: a result answers the nearest.
    waiting: dict[str, list[tuple[int, ToolCall]]] = {}
    for place, message in enumerate(messages):
        for call in message.calls:
            waiting.setdefault(call.id or call.name, []).append((place, call))
        # A result may be a content block: of the next message, or of this one if the provider ran
        # the tool itself.
        for block in message.blocks:
            for call_id in _ID_IN_BLOCK.findall(block.json):
                if (calls := waiting.get(call_id)) and calls[-1][1].id:
                    calls.pop()
        if message.kind in _RESULTS and (
            calls := waiting.get(message.tool_call_id or "") or waiting.get(message.name or "")
        ):
            calls.pop()
    return sorted((found for calls in waiting.values() for found in calls), key=lambda x: x[0])


def _may_go_on(latest: Snapshot) -> bool:
    """Whether the run is under way, paused, or being edited. Old formats do not always say."""
    checkpoint = latest.checkpoint
    if checkpoint is None or latest.written(INTERRUPT):
        return True
    is_edited = checkpoint.metadata.get("source") == "update"
    is_open = is_edited or checkpoint.format < 4 or bool(next_nodes(checkpoint))
    return is_open and not latest.written(ERROR)


def _size(message: Message) -> int:
    parts = [call.arguments for call in message.calls] + [block.json for block in message.blocks]
    return byte_length(message.text) + sum(map(byte_length, parts))
