"""What every store offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Self

from osyra_langgraph.errors import UnreadableError
from osyra_langgraph.mapping.checkpoint import FROM_PARENT, Address, Checkpoint, History


class Link(NamedTuple):
    """A checkpoint's place in its thread."""

    ns: str
    id: str
    parent_id: str | None


class Write(NamedTuple):
    task_id: str
    channel: str
    value: Any


class StoredThread(ABC):
    """One thread at one moment."""

    # Oldest first, and every parent before its children.
    links: list[Link]

    @abstractmethod
    def load(self, link: Link) -> Checkpoint:
        """Raises `UnreadableError` for this checkpoint alone. Fastest in the order of `links`."""

    @abstractmethod
    def writes(self, address: Address, channel: str | None = None) -> list[Write]:
        """What the tasks that started from a checkpoint wrote, in the order of replay."""

    def _since_parent(self, link: Link, channel: str) -> History:
        writes = self.writes((link.ns, link.parent_id), channel) if link.parent_id else []
        return History(FROM_PARENT, [write.value for write in writes])


class Store(ABC):
    # "sqlite", "postgres" or "custom".
    kind: str
    # Safe to print: it holds no password.
    location: str

    @abstractmethod
    def thread_ids(self) -> list[str]:
        """Sorted."""

    @abstractmethod
    def thread(self, thread_id: str) -> AbstractContextManager[StoredThread]:
        """One at a time. An unknown thread has no links."""

    def has_thread(self, thread_id: str) -> bool:
        with self.thread(thread_id) as thread:
            return bool(thread.links)

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def parents_first(links: Iterable[Link]) -> list[Link]:
    """By id, which is by time, except where a host's clock put a child before its parent."""
    waiting = {link[:2]: link for link in sorted(links, key=lambda link: (link.id, link.ns))}
    ordered: list[Link] = []
    for address in list(waiting):
        chain = []
        while link := waiting.pop(address, None):
            chain.append(link)
            address = (link.ns, link.parent_id or "")
        ordered += reversed(chain)
    return ordered


def about(link: Link, error: UnreadableError) -> UnreadableError:
    where = f" in namespace {link.ns!r}" if link.ns else ""
    return UnreadableError(f"checkpoint {link.id}{where}: {error}")
