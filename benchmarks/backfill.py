"""`osyra migrate langgraph` beside a `saver.list()` walk. Run it with `tox -e bench-backfill`."""

import os
import shutil
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import agents
from harness import describe_machine, fake_ome, heading, osyra, row, seconds
from stores import STORES

# Threads, and messages in each.
SHAPES = {"usual": (142, 340), "short": (50_000, 4), "long": (2, 3400)}


def walk(saver, threads):
    """Thread by thread and in pages, since PostgresSaver fetches all that it is asked for."""
    for number in range(threads):
        before, count = None, 1000
        while count == 1000:
            count = 0
            for stored in saver.list(agents.thread(str(number)), before=before, limit=1000):
                before, count = stored.config, count + 1


def measure(kind, shape, folder):
    threads, messages = SHAPES[shape]
    opened = STORES[kind](folder, threads, messages)
    with opened as (saver, source, size), fake_ome(folder / "ome") as (_, env):
        os.sync()
        # The other shapes show how our time grows; walking them takes many minutes.
        listing = seconds(partial(walk, saver, threads)) if shape == "usual" else None
        migrate = ["migrate", "langgraph", "--source-saver-url", source, "--deployment-id", "b"]
        migrate += ["--no-import", "--output-dir"]
        runs = range(3 if listing else 1)
        one, peak = statistics.median_low(
            osyra(env, *migrate, folder / f"run{run}", "--workers", 1) for run in runs
        )
        usual, _ = osyra(env, *migrate, folder / "all")
        importing, _ = osyra(env, "ome", "import-bundle", folder / "all")
    store = f"{kind}, {threads:,} of {messages:,} messages"
    beside = [f"{listing:.0f}", f"{listing / one:.1f}"] if listing else ["", ""]
    figures = [f"{size / 1e9:.1f}", f"{one:.1f}", *beside, peak]
    row(store, *figures, f"{usual:.1f}", f"{threads * messages * 1.25 / importing:,.0f}")


def main(cases):
    describe_machine()
    columns = ["GB", "One worker, s", "list(), s", "Ratio", "Peak MB", "All cores, s"]
    heading("Back-fill", "Store", *columns, "Import, claims/s")
    for case in cases or [f"{kind}-{shape}" for kind in ("sqlite", "postgres") for shape in SHAPES]:
        folder = Path(tempfile.mkdtemp())
        try:
            measure(*case.split("-"), folder)
        finally:
            shutil.rmtree(folder)


if __name__ == "__main__":
    main(sys.argv[1:])
