"""The output folder: bundles, the list of their CIDs, and the list of what was skipped."""

import fcntl
import json
import re
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import Any, Self

from osyra_langgraph.errors import OsyraError
from osyra_langgraph.files import private_folder, private_opener, write_private
from osyra_langgraph.ome.model import key_of

CIDS = ".cids.txt"
SKIPPED = "skipped.jsonl"


class OutputFolder:
    """What earlier runs left stays, except what it says of the threads of this run."""

    def __init__(self, path: Path, thread_ids: Collection[str]) -> None:
        self.path = private_folder(path)
        self.spool = path / ".spool"
        self._thread_ids = set(thread_ids)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._cids = stack.enter_context(open(self.path / CIDS, "a+", opener=private_opener))
            try:
                fcntl.flock(self._cids, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise OsyraError(f"Another back-fill is writing to {self.path}.") from None
            self._cids.seek(0)
            listed = self._cids.read()
            self._known_cids = set(listed.split())
            if listed and not listed.endswith("\n"):
                self._cids.write("\n")
            stack.callback(shutil.rmtree, private_folder(self.spool))
            write_private(self.path / SKIPPED, b"".join(self._skipped_in_other_threads()))
            self._skipped = stack.enter_context((self.path / SKIPPED).open("a"))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def write_bundle(self, thread_id: str, tag: str, part: int, cid: str, data: bytes) -> None:
        # Listed first, so that there is never a bundle which a rollback would miss.
        if cid not in self._known_cids:
            print(cid, file=self._cids, flush=True)
            self._known_cids.add(cid)
        write_private(self._bundle_path(thread_id, tag, part), data)

    def remove_parts_from(self, thread_id: str, tag: str, first: int) -> None:
        """Those of an earlier run with a smaller batch size."""
        with suppress(FileNotFoundError):
            for part in count(first):
                self._bundle_path(thread_id, tag, part).unlink()

    def note_skipped(self, items: Iterable[dict[str, Any]]) -> None:
        for item in items:
            print(json.dumps(item), file=self._skipped, flush=True)

    def _bundle_path(self, thread_id: str, tag: str, part: int) -> Path:
        readable = re.sub(r"[^A-Za-z0-9_]+", "-", thread_id[:48]).strip("-") or "thread"
        return self.path / f"{readable}-{key_of(tag)[:16]}-{part:03}.ome"

    def _skipped_in_other_threads(self) -> Iterator[bytes]:
        with suppress(FileNotFoundError), (self.path / SKIPPED).open("rb") as earlier:
            for line in earlier:
                with suppress(ValueError, LookupError, TypeError):  # A line that a kill cut short.
                    if json.loads(line)["thread_id"] not in self._thread_ids:
                        yield line
