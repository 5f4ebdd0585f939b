"""Walks a stored thread through the mapper."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress

from osyra_langgraph.backfill.stores.base import StoredThread, about
from osyra_langgraph.errors import UnreadableError
from osyra_langgraph.mapping.checkpoint import Address, Checkpoint
from osyra_langgraph.mapping.claims import Mapped, map_view
from osyra_langgraph.mapping.options import MappingOptions
from osyra_langgraph.mapping.unnamed import UNNAMED_CHANNELS, keys_with_messages
from osyra_langgraph.mapping.view import View, contradicts_reducer, starts_subgraph, view_of

_BREAKS = ("__interrupt__", "__resume__", "__error__")


def walk(
    thread_id: str,
    thread: StoredThread,
    options: MappingOptions,
    outside: Callable[[Address], Checkpoint | None] = lambda _: None,
    skip: Callable[[UnreadableError], None] | None = None,
) -> Iterator[tuple[View, Mapped]]:
    """Map each checkpoint, oldest first.

    `outside` finds ancestors that `thread` leaves out. An unreadable checkpoint ends the walk,
    unless `skip` is there to hear of it.
    """
    children = Counter((link.ns, link.parent_id) for link in thread.links)
    unforked = {parent for parent, count in children.items() if count == 1}
    views: dict[Address, View] = {}

    def view_at(address: Address) -> View | None:
        if address not in views and (checkpoint := outside(address)):
            with suppress(UnreadableError):
                views[address] = view_of(checkpoint, None, options)
        return views.get(address)

    for link in thread.links:
        parent_address = (link.ns, link.parent_id or "")
        try:
            parent = view_at(parent_address) if link.parent_id not in (None, link.id) else None
            checkpoint = thread.load(link)
            view = view_of(checkpoint, parent, options, views.get(checkpoint.enclosing or ("", "")))
            if view.messages_channel in (None, *UNNAMED_CHANNELS):
                view.inner_keys = keys_with_messages(checkpoint.values)
            if parent and view.assumes_reducer and parent_address in unforked and skip is None:
                _check_reducer(thread, checkpoint, view, parent)
            enclosing = view.enclosing if starts_subgraph(view, parent) else None
            mapped = map_view(thread_id, view, parent, enclosing and view_at(enclosing), options)
        except UnreadableError as error:
            if skip is None:
                raise about(link, error) from error
            skip(about(link, error))
            continue
        yield view, mapped
        # A view is needed until its last child, and a head for the subgraphs that it started.
        views[link[:2]] = view
        children[parent_address] -= 1
        if children[parent_address] == 0:
            views.pop(parent_address, None)


def _check_reducer(thread: StoredThread, checkpoint: Checkpoint, view: View, parent: View) -> None:
    """A store does not name its reducer, but a snapshot one plain step on can give it away."""
    channel = view.messages_channel
    is_next_step = view.source == "loop" and view.step == (parent.step or 0) + 1
    if channel not in checkpoint.values or not is_next_step:
        return
    writes = thread.writes((parent.ns, parent.id))
    values = [write.value for write in writes if write.channel == channel]
    # After an interrupt or an error, some of a step's writes may never have been stored.
    is_whole = values and not any(write.channel in _BREAKS for write in writes)
    if is_whole and contradicts_reducer(view, parent, values):
        raise UnreadableError(
            f"delta channel {channel!r} has a reducer of its own; "
            f"name it with --reducer {channel}=module:function"
        )
