"""`osyra migrate langgraph` beside a `saver.list()` walk. Run it with `tox -e bench-backfill`.

One thread is written by a real graph and then copied in SQL. No cache spans two threads.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver

import agents
from harness import BIN, describe_machine, fake_ome, heading, row, seconds
from osyra_conformance.postgres import fresh_database, postgres_server

# Threads, and messages in each.
SHAPES = {"usual": (142, 340), "short": (50_000, 4), "long": (2, 3400)}
# Run from a small process, since a child's peak memory starts at that of its parent.
PEAK = (
    "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL);"
    "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss >> 10)"
)


def prose():
    return os.urandom(150).hex(" ", 3)[:300]


def write_thread(saver, messages):
    def call(state):
        call_id = f"call_{len(state['messages'])}"
        tool_calls = [{"name": "search", "args": {"query": prose()[:40]}, "id": call_id}]
        return {"messages": [AIMessage("", tool_calls=tool_calls)]}

    def tool(state):
        call_id = state["messages"][-1].tool_calls[0]["id"]
        return {"messages": [ToolMessage(prose(), tool_call_id=call_id, name="search")]}

    def answer(_):
        return {"messages": [AIMessage(prose())], "notes": {"language": "en"}}

    graph = agents.chain(saver, call=call, tool=tool, answer=answer)
    agents.say(graph, *(prose() for _ in range(messages // 4)), thread_id="0")


def copy_thread(db, tables, numbers):
    for table in tables:
        columns = [column[0] for column in db.execute(f"SELECT * FROM {table} LIMIT 0").description]
        db.execute(
            f"INSERT INTO {table} SELECT CAST(n AS TEXT), {', '.join(columns[1:])}"
            f" FROM (WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c"
            f" WHERE n < {numbers}) SELECT n FROM c) AS copies CROSS JOIN {table}"
            " WHERE thread_id = '0'"
        )


@contextmanager
def sqlite_store(folder, threads, messages):
    with SqliteSaver.from_conn_string(str(path := folder / "store.sqlite")) as saver:
        write_thread(saver, messages)
        copy_thread(saver.conn, ["checkpoints", "writes"], threads - 1)
        saver.conn.commit()
        saver.conn.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        yield saver, path, path.stat().st_size
    path.unlink()


@contextmanager
def postgres_store(_, threads, messages):
    with (
        postgres_server() as server,
        fresh_database(server) as url,
        PostgresSaver.from_conn_string(url) as saver,
    ):
        saver.setup()
        write_thread(saver, messages)
        with saver.conn.cursor() as cursor:
            tables = ["checkpoints", "checkpoint_blobs", "checkpoint_writes"]
            copy_thread(cursor, tables, threads - 1)
            cursor.execute("VACUUM ANALYZE")
            cursor.execute("SELECT sum(octet_length(blob)) AS size FROM checkpoint_blobs")
            size = cursor.fetchone()["size"]
        yield saver, url, size


def walk(saver, threads):
    """Thread by thread and in pages, since PostgresSaver fetches all that it is asked for."""
    for number in range(threads):
        before, count = None, 1000
        while count == 1000:
            count = 0
            for stored in saver.list(agents.thread(str(number)), before=before, limit=1000):
                before, count = stored.config, count + 1


def osyra(env, *arguments):
    """Seconds, and the peak memory of its largest process in MB."""
    started = time.perf_counter()
    command = [sys.executable, "-c", PEAK, BIN / "osyra", *map(str, arguments)]
    peak = subprocess.check_output(command, env=os.environ | env)
    return time.perf_counter() - started, int(peak)


def measure(kind, shape, folder):
    threads, messages = SHAPES[shape]
    opened = {"sqlite": sqlite_store, "postgres": postgres_store}[kind](folder, threads, messages)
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
