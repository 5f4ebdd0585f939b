"""How each command's time and memory grow. Run it with `tox -e bench-commands`."""

import sys
import tempfile
from pathlib import Path

import agents
from harness import describe_machine, fake_ome, heading, osyra, row, seconds
from osyra_langgraph.fidelity.trace import trace_thread
from osyra_langgraph.ome.client import OmeClient
from stores import STORES

TAG = "langgraph:b:thread:0"
# Threads, the messages in each, and the state class.
SHAPES = {
    "usual": (1, 340, agents.Chat),
    "many": (10, 340, agents.Chat),
    "long": (1, 3400, agents.Chat),
    "delta": (1, 340, agents.delta_state(snapshot_frequency=1000)),
    "long_delta": (1, 3400, agents.delta_state(snapshot_frequency=1000)),
    "tiny": (3000, 4, agents.Chat),
}


def commands(source, bundles, client):
    """In an order in which each finds what it needs."""
    store = ["langgraph", "--source-saver-url", source, "--all-threads"]
    deployed = [*store, "--deployment-id", "b"]
    yield "migrate", ["migrate", *deployed, "--output-dir", bundles]
    yield "verify", ["verify", *deployed, "--report", bundles.with_name("report")]
    yield "audit", ["audit", *store]
    yield "trace", ["trace", *store]
    yield "inspect-bundle", ["ome", "inspect-bundle", bundles]
    yield "list-by-tag", ["ome", "list-by-tag", "--tag", "*", "--json"]
    yield "reconstruct-thread", ["ome", "reconstruct-thread", "--tag", TAG]
    yield (
        "reconstruct-thread --all --json",
        ["ome", "reconstruct-thread", "--tag", TAG, "--all", "--json"],
    )
    yield "list-digests", ["ome", "list-digests", "--tag", "*"]
    yield "merkle-root", ["ome", "merkle-root"]
    root, digest = client.root(), next(client.entries(TAG)).digest
    proof = ["--root", f"{root.size}:{root.hash.hex()}", "--digest", digest.hex()]
    yield "check-inclusion", ["ome", "check-inclusion", *proof]
    yield "workspace metrics", ["workspace", "metrics"]
    undo = ["ome", "tombstone-by-query", "--tag", "*", "--yes", "--reason"]
    yield "roll back", [*undo, "backfill_rollback"]
    yield "import-bundle", ["ome", "import-bundle", bundles]
    yield "erase", [*undo, "gdpr_erasure"]


def measure(source, folder):
    """Each command's seconds and peak MB, as a cell."""
    with fake_ome(folder / "ome") as (_, env), OmeClient.from_env(env=env) as client:
        cells = {
            name: "{:.1f} ({})".format(*osyra(env, *arguments))
            for name, arguments in commands(source, folder / "bundles", client)
        }
    return cells | {"trace_thread()": f"{seconds(lambda: trace_thread(source, '0')):.2f}"}


def main(cases):
    describe_machine()
    columns = {}
    for case in cases or [f"sqlite-{shape}" for shape in SHAPES] + ["postgres-long"]:
        kind, shape = case.split("-")
        with (
            tempfile.TemporaryDirectory() as name,
            STORES[kind](Path(name), *SHAPES[shape]) as (_, source, _),
        ):
            columns[case] = measure(source, Path(name))
    heading("Seconds (peak MB)", "Command", *columns)
    for name in next(iter(columns.values())):
        row(name, *(cells[name] for cells in columns.values()))


if __name__ == "__main__":
    main(sys.argv[1:])
