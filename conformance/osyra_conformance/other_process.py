"""Writes to a trial's storage from a new interpreter, which shares no variable with this one."""

import os
import pickle
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from anyio.from_thread import start_blocking_portal

from osyra_conformance.driver import Mode
from osyra_conformance.factories import Factory
from osyra_conformance.journal import Entry, Journal
from osyra_conformance.ledger import Ledger
from osyra_conformance.model import Model
from osyra_conformance.problems import NotRun
from osyra_conformance.settings import Settings
from osyra_conformance.trial import OPENING_PATIENCE, Trial
from osyra_langgraph import specs


@dataclass
class _Errand:
    spec: str
    folder: Path
    storage: Path
    mode: Mode
    model: Model
    new_thread: str


def write_from_other_process(trial: Trial, model: Model) -> Model:
    """Continue every namespace in `model` and fill a new thread; give the model that results."""
    factory = trial.factory
    errand = _Errand(factory.spec, factory.folder, trial.storage, trial.mode, model, trial.thread())
    letter = trial.storage.with_name("errand.pickle")
    letter.write_bytes(pickle.dumps(errand))
    trial.journal.remark("another process opens the storage, continues t1, fills t2 and closes it")
    program = f"from {__name__} import main; main()"
    # Under our own limit, so that the process is ended before the watchdog gives up on us.
    seconds = trial.settings.call_seconds * OPENING_PATIENCE / 2
    try:
        with trial.journal.calling(Entry("another process"), OPENING_PATIENCE**2):
            subprocess.run(
                [sys.executable, "-c", program, str(letter)],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": ""},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=seconds,
                check=True,
            )
    except subprocess.TimeoutExpired:
        raise NotRun(f"another process could not use the storage within {seconds:g} s") from None
    except subprocess.CalledProcessError as error:
        last_words = error.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise NotRun(f"another process could not use the storage: {last_words}") from None
    written: Model = pickle.loads(letter.read_bytes())
    return written


def main() -> None:
    letter = Path(sys.argv.pop())
    errand: _Errand = pickle.loads(letter.read_bytes())
    factory = Factory(specs.resolve(errand.spec, errand.folder), errand.spec, errand.folder)
    with start_blocking_portal() as portal:
        trial = Trial(factory, Settings(), portal, Journal(), errand.mode, (errand.mode,))
        trial.storage = errand.storage
        try:
            ledger = Ledger(trial.driver)
            ledger.model = errand.model
            for head in {key[:2]: row for key, row in errand.model.rows.items()}.values():
                ledger.write(head, ("text", "from another process"), task=3)
                ledger.put(head)
            ledger.fill(errand.new_thread)
        finally:
            trial.restart()
    letter.write_bytes(pickle.dumps(ledger.model))
