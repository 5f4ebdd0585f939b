"""Which of the wrappers that have used a buffer are still alive."""

import os
import uuid
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path

from osyra_langgraph.adapter.buffer_file import try_lock
from osyra_langgraph.files import private_opener

_SUFFIX = ".owner"
_SAFE, _AT_RISK = b"0", b"1"


class Owner:
    """A file that stays locked for as long as its wrapper lives."""

    def __init__(self, folder: Path) -> None:
        self.name = uuid.uuid4().hex
        self._folder = folder
        self._path = folder / f"{self.name}{_SUFFIX}"
        self._risks: set[str] = set()
        self._file = self._create()

    def stay_visible(self) -> None:
        """In case someone has cleared the folder."""
        if not self._path.exists():
            self._file, removed = self._create(), self._file
            removed.close()

    def set_at_risk(self, what: str, at_risk: bool) -> None:
        """Note that something exists only in memory. Overwriting a byte works on a full disk."""
        if at_risk == (what in self._risks):
            return
        (self._risks.add if at_risk else self._risks.discard)(what)
        with suppress(OSError, ValueError):
            os.pwrite(self._file.fileno(), _AT_RISK if self._risks else _SAFE, 0)

    def dead_others(self) -> Iterator[tuple[str, bool]]:
        """Each one's name and whether it was at risk. It is forgotten once the caller goes on."""
        for path in self._folder.glob(f"*{_SUFFIX}"):
            with suppress(FileNotFoundError), FileIO(path) as file:
                if try_lock(file) and path.exists():
                    yield path.stem, file.read(1) != _SAFE
                    path.unlink()

    def leave(self, owes_nothing: bool) -> None:
        if owes_nothing and not self._risks:
            self._path.unlink(missing_ok=True)
        self._file.close()

    def _create(self) -> FileIO:
        # It gets its real name only once locked, or another process could take it for dead.
        unlocked = self._path.with_suffix(".new")
        file = FileIO(unlocked, "w", opener=private_opener)
        try_lock(file)
        with suppress(OSError):  # On a full disk it stays empty, which reads as at risk.
            file.write(_AT_RISK if self._risks else _SAFE)
        unlocked.rename(self._path)
        return file
