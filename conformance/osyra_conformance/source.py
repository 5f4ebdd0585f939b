"""The saver under test as back-fill and verification read it."""

from typing import Any

from osyra_conformance.driver import Config, Driver, config
from osyra_conformance.ledger import key_of
from osyra_conformance.model import Key


class Source:
    """The saver's read methods, under the time limit and in whichever mode it has."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._kept: dict[Key, Any] = {}

    def remember(self, thread: str) -> None:
        """Go on giving what the saver holds now, even once it is deleted or pruned."""
        self._kept |= {key_of(each.config): each for each in self.list(config(thread, None))}

    def get_tuple(self, where: Config) -> Any:
        stored = self._driver.prepare("get_tuple", where).make(recorded=False)
        return _unpruned(stored, self._kept.get(key_of(where)))

    def list(self, where: Config, limit: int | None = None) -> Any:
        thread = key_of(where).thread
        listed = self._driver.prepare("list", config(thread, None)).make(recorded=False)
        stored = {key_of(each.config): each for each in listed}
        kept = {key: each for key, each in self._kept.items() if key.thread == thread}
        return [_unpruned(stored.get(key), kept.get(key)) for key in stored | kept][:limit]


def _unpruned(stored: Any, kept: Any) -> Any:
    """Pruning may change a survivor, but a delta channel needs the writes added to it since."""
    if stored and kept and len(stored.pending_writes or ()) > len(kept.pending_writes or ()):
        return kept._replace(pending_writes=stored.pending_writes)
    return kept or stored
