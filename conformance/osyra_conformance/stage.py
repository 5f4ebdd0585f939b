"""The saver under test inside the real adapter, with a fake OME of its own to send to."""

import fcntl
import math
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from hypothesis.strategies import SearchStrategy

from osyra_conformance.driver import Mode, Saver
from osyra_conformance.playback import Player
from osyra_conformance.problems import Corruption, NotRun, Refusal
from osyra_conformance.search import Search
from osyra_conformance.source import Source
from osyra_conformance.stories import MAX_MESSAGE_LEN, Story
from osyra_conformance.trial import Trial
from osyra_fake_ome import FakeOme
from osyra_langgraph.adapter.buffer_file import lock_file
from osyra_langgraph.adapter.health import Status
from osyra_langgraph.adapter.saver import OsyraCheckpointSaver
from osyra_langgraph.backfill.bundling import draft_thread
from osyra_langgraph.backfill.stores.saver import SaverStore
from osyra_langgraph.fidelity.verification.comparison import Rules, compare_thread
from osyra_langgraph.fidelity.verification.results import Apart, Mismatch, ThreadResult
from osyra_langgraph.mapping.options import MappingOptions
from osyra_langgraph.ome import bundle
from osyra_langgraph.ome.model import Claim

OPTIONS = MappingOptions("conformance", max_message_len=MAX_MESSAGE_LEN)
# A case runs whole graphs, so far fewer can be tried than of single calls.
SHRINKS = 25
_FLUSH_SECONDS = 0.25
_FLUSH_PATIENCE = 2
_SENDER_LOCK = "sender.lock"


def wrap(trial: Trial, env: Mapping[str, str], folder: Path, **more: Any) -> OsyraCheckpointSaver:
    """Every setting is given, so that none comes from the user's environment."""
    settings: dict[str, Any] = {"max_message_len": MAX_MESSAGE_LEN} | more
    wrapper = OsyraCheckpointSaver(
        trial.saver,
        workspace_id=env["OSYRA_WORKSPACE_ID"],
        signer_did=env["OSYRA_SIGNER_DID"],
        signer=env["OSYRA_SIGNER_KEY"],
        endpoint=env["OSYRA_OME_ENDPOINT"],
        deployment_id=OPTIONS.deployment_id,
        buffer_dir=folder,
        env={},
        **settings,
    )
    if Mode.ASYNC in trial.modes:
        trial.portal.call(wrapper.__aenter__)  # Shows it the loop that the saver lives on.
    return wrapper


class Stage:
    def __init__(self, trial: Trial, folder: Path, resources: ExitStack) -> None:
        self.trial = trial
        self.ome = resources.enter_context(FakeOme(folder / "ome"))
        self._folder = folder
        self._buffer = folder / "buffer"
        self._wrapper: OsyraCheckpointSaver | None = None
        self._settings: dict[str, Any] = {}
        self.source = Source(trial.driver)
        self.client = resources.enter_context(self.ome.client())
        resources.callback(self.stop_wrapper)

    @property
    def wrapper(self) -> OsyraCheckpointSaver:
        """It is started on first use, and again after `stop_wrapper`."""
        if self._wrapper is None:
            self._wrapper = self.another_wrapper(**self._settings)
        return self._wrapper

    def another_wrapper(self, **settings: Any) -> OsyraCheckpointSaver:
        """On the same saver and buffer. The caller closes it."""
        return wrap(self.trial, self.ome.env("runtime"), self._buffer, **settings)

    def stop_wrapper(self) -> None:
        """Without waiting for OME; the buffer stays."""
        wrapper, self._wrapper = self._wrapper, None
        if wrapper:
            wrapper.close(timeout=0)

    def restart_wrapper(self, **settings: Any) -> OsyraCheckpointSaver:
        self.trial.journal.remark(f"start a new wrapper on the same buffer {settings or ''}")
        self.stop_wrapper()
        self._settings = settings
        return self.wrapper

    def reset_wrapper(self) -> None:
        """Leave behind whatever an earlier case left in the buffer."""
        self.move_to(self.new_folder())
        self._settings = {}

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder))

    def move_to(self, buffer: Path) -> None:
        """Stop the wrapper, and have the next one start on another buffer."""
        self.stop_wrapper()
        self._buffer = buffer

    def copy_buffer(self, target: Path) -> None:
        """Copy what a process that died now would leave. The locks keep out its transactions."""
        with ExitStack() as locks:
            for path in sorted(self._buffer.glob("*/*.lock")):
                if path.name != _SENDER_LOCK:
                    locks.enter_context(_locked(path))
            for path in self._buffer.glob("*/*"):
                (folder := target / path.parent.name).mkdir(mode=0o700, exist_ok=True)
                with suppress(FileNotFoundError):  # A dead wrapper's file, once it is adopted.
                    shutil.copy(path, folder)

    def sender_held(self) -> AbstractContextManager[None]:
        """The adapter goes on buffering, but leaves the sending to us, as to another process."""
        return _locked(self.wrapper.status().buffer_dir / _SENDER_LOCK)

    def play(self, story: Story) -> Player:
        return Player.of(self.trial, self.wrapper, story).play(story.acts)

    def flush(self, or_until: Callable[[Status], bool] = lambda status: False) -> None:
        # Counting attempts instead of reading a clock stretches the limit on a starved machine.
        seconds = self.trial.settings.call_seconds * _FLUSH_PATIENCE
        for _ in range(math.ceil(seconds / _FLUSH_SECONDS)):
            if self.wrapper.flush(_FLUSH_SECONDS) or or_until(self.wrapper.status()):
                return
        status = self.wrapper.status()
        raise Refusal(
            "the adapter does not deliver what it owes",
            "flush() gives True",
            f"{status.buffer_depth} claims buffered, {status.threads_behind} threads behind, "
            f"{status.rejected} rejected, {status.lost} lost. {status.last_error or ''}",
        )

    def backfill(self, thread: str) -> int:
        """The number of claims that it created."""
        self.trial.journal.remark(f"back-fill {thread}")
        drafted = draft_thread(SaverStore(self.source), thread, OPTIONS)
        if drafted.error:
            raise Refusal("back-fill cannot read the thread", "no error", drafted.error)
        sealed = (bundle.seal(draft, self.client.identity)[1] for draft in drafted.drafts)
        return sum(self.client.import_bundle(data).created for data in sealed)

    def claims(self, thread: str) -> list[Claim]:
        return list(self.client.claims(OPTIONS.tag(thread)))

    def compare(self, thread: str) -> ThreadResult:
        rules = Rules(OPTIONS, include_text=True)
        return compare_thread(SaverStore(self.source), self.client, thread, rules)

    def expect_mirrored(self, *threads: str) -> None:
        """Once the adapter has delivered, OME holds exactly what the oracle derives."""
        if self._wrapper:
            self.flush()
        for thread in threads:
            result = self.compare(thread)
            if result.mismatches:
                raise corruption(result.mismatches[0])
            if not result.checkpoints or result.apart[Apart.PRUNED]:
                recorded = result.checkpoints + result.apart[Apart.PRUNED]
                raise Corruption(
                    "the saver does not list the checkpoints that were put",
                    f"{recorded or 'some'} checkpoints",
                    f"{result.checkpoints} checkpoints",
                )


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    with lock_file(path) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextmanager
def staged(trial: Trial) -> Iterator[Stage]:
    with ExitStack() as resources:
        folder = resources.enter_context(tempfile.TemporaryDirectory(prefix="osyra-"))
        yield Stage(trial, Path(folder), resources)


def expect_stories_mirrored(
    trial: Trial, pinned: list[Story], generated: SearchStrategy[Story]
) -> None:
    with staged(trial) as stage:
        each_story(trial, pinned, generated, lambda s: stage.expect_mirrored(stage.play(s).thread))


def each_story(
    trial: Trial,
    pinned: list[Story],
    generated: SearchStrategy[Story],
    test: Callable[[Story], None],
) -> None:
    for story in pinned:
        trial.journal.entries.clear()
        test(story)
    Search(trial, examples=1, shrinks=SHRINKS).cases(generated, test)


@contextmanager
def replaced_method(saver: Saver, name: str, method: Callable[..., Any]) -> Iterator[None]:
    """On this instance only, and even if its class forbids assignment."""
    attributes = vars(saver)
    earlier = {name: attributes[name]} if name in attributes else {}
    attributes[name] = method
    try:
        if getattr(saver, name) is not method:
            raise NotRun(f"the saver's `{name}` cannot be replaced, since it delegates every call")
        yield
    finally:
        del attributes[name]
        attributes.update(earlier)


def corruption(mismatch: Mismatch) -> Corruption:
    return Corruption(f"{mismatch.kind}: {mismatch.where}", mismatch.expected, mismatch.found)
