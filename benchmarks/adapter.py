"""What the adapter costs, beside its peers. Run it with `tox -e bench-adapter`."""

import itertools
import logging
import operator
import sqlite3
import statistics
import sys
import tempfile
import threading
import time
import uuid
from collections import defaultdict
from functools import partial
from pathlib import Path

import psutil
from june_langgraph.saver import JuneSaver
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph_ledger import TracingCheckpointSaver

import agents
from harness import background, describe_machine, fake_ome, heading, row, seconds, tell
from osyra_langgraph import OsyraCheckpointSaver
from osyra_langgraph.ome.client import OmeClient
from osyra_langgraph.ome.model import OBSERVATION, encode_ordered

TEXT = "A sentence of the kind that people and models write to each other. " * 4
PEERS = ["june-langgraph", "langgraph-ledger"]
STUB = """
from http.server import BaseHTTPRequestHandler, HTTPServer
class Stub(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b"HTTP/1.0 200 OK\\r\\nContent-Length: 2\\r\\n\\r\\n{}")
server = HTTPServer(("127.0.0.1", 0), Stub)
print(server.server_port, flush=True)
server.serve_forever()
"""


class TimedSqlite(SqliteSaver):
    def __init__(self, folder):
        super().__init__(sqlite3.connect(folder / uuid.uuid4().hex, check_same_thread=False))

    def put(self, *args):
        started = time.perf_counter()
        stored = super().put(*args)
        self.last_put = time.perf_counter() - started
        return stored


class CallsAlone(TimedSqlite):
    """The least that an adapter could do: one signed call for each message, in rounds like ours."""

    def __init__(self, folder, client):
        super().__init__(folder)
        self.client, self.unsent = client, []
        self.done = threading.Event()
        self.sender = threading.Thread(target=self._send)
        self.sender.start()

    def put(self, config, checkpoint, metadata, new_versions):
        if "messages" in new_versions:
            self.unsent.append(checkpoint["id"])
        return super().put(config, checkpoint, metadata, new_versions)

    def flush(self, _):
        self.done.set()
        self.sender.join()
        return not self.unsent

    def _send(self):
        claim = {"tag": "t", "body": TEXT, "type": OBSERVATION, "metadata": {}, "observed_at": 0}
        while not self.done.wait(0.1) or self.unsent:
            keys = [self.unsent.pop() for _ in range(len(self.unsent))]
            claims = [encode_ordered({"key": key, **claim}) for key in keys]
            for call in reversed(self.client.start_claims(claims) if claims else []):
                call.result()


class Thread:
    """Puts checkpoints as a graph does, each with one more message."""

    def __init__(self, saver, length=0):
        self.saver = saver
        self.config = {"configurable": {"thread_id": uuid.uuid4().hex, "checkpoint_ns": ""}}
        self.messages = []
        for _ in range(length):
            self._add_message()

    def step(self):
        self._add_message()
        versions = {"messages": len(self.messages)}
        checkpoint = empty_checkpoint()
        checkpoint.update(channel_values={"messages": self.messages}, channel_versions=versions)
        metadata = {"source": "loop", "step": len(self.messages), "parents": {}}
        started = time.perf_counter()
        self.config = self.saver.put(self.config, checkpoint, metadata, versions)
        return time.perf_counter() - started

    def _add_message(self):
        kind = AIMessage if len(self.messages) % 2 else HumanMessage
        self.messages = [*self.messages, kind(f"{len(self.messages)} {TEXT}", id=uuid.uuid4().hex)]


def drain(saver):
    if isinstance(saver, OsyraCheckpointSaver | CallsAlone):
        assert saver.flush(600)


def time_added_to_put(wrappers, folder):
    heading("Added to one put, median µs (p99)", "Messages", *wrappers, "Faster peer / ours")
    for length, threads, steps in ((10, 60, 6), (100, 10, 30), (1000, 2, 60)):
        added = defaultdict(list)
        for _, (name, wrap) in itertools.product(range(7), wrappers.items()):
            saver = wrap(inner := TimedSqlite(folder))
            started = [Thread(saver, length - steps // 2) for _ in range(threads)]
            for thread in started:
                thread.step()
            drain(saver)
            for thread in started:
                added[name] += [thread.step() - inner.last_put for _ in range(steps)]
            drain(saver)
        medians = {name: statistics.median(times) for name, times in added.items()}
        cells = [
            f"{medians[name] * 1e6:,.0f} ({statistics.quantiles(times, n=100)[98] * 1e6:,.0f})"
            for name, times in added.items()
        ]
        row(length, *cells, f"{min(medians[peer] for peer in PEERS) / medians['osyra']:.1f}")


def time_added_to_turn(wrappers, client, folder):
    def converse(saver, threads, turns):
        graph = agents.chain(saver)
        for _ in range(threads):
            agents.say(graph, *[TEXT] * turns, thread_id=uuid.uuid4().hex)
        drain(saver)

    everyone = {"bare": lambda inner: inner, "calls alone": lambda _: CallsAlone(folder, client)}
    everyone |= wrappers
    heading("Added to a turn, draining included, ms", "Turns", *everyone, "Ours / peer")
    for threads, turns in ((20, 10), (2, 100)):
        times = defaultdict(list)
        for _, (name, wrap) in itertools.product(range(15), everyone.items()):
            saver = wrap(TimedSqlite(folder))
            times[name].append(seconds(partial(converse, saver, threads, turns)) / threads / turns)
        # Each round is set against its own bare run, since the machine's speed drifts.
        bare_times = times.pop("bare")
        added = {
            name: statistics.median(map(operator.sub, samples, bare_times))
            for name, samples in times.items()
        }
        bare = statistics.median(bare_times)
        ratio = added["osyra"] / min(added[peer] for peer in PEERS)
        row(turns, *(f"{value * 1e3:.2f}" for value in (bare, *added.values())), f"{ratio:.2f}")


def cost_by_shape(wrap, folder):
    """Processor time, since a graph's calls overlap and wait for each other."""

    def count(saver, sign, total):
        def counted(method, *args, **kwargs):
            started = time.thread_time()
            result = method(*args, **kwargs)
            total.append(sign * (time.thread_time() - started))
            return result

        for name in ("put", "put_writes", "get_tuple", "get_delta_channel_history"):
            setattr(saver, name, partial(counted, getattr(saver, name)))

    def added(build, length, notes):
        saver, total, turns = wrap(inner := TimedSqlite(folder)), [], []
        count(inner, -1, total)
        count(saver, 1, total)
        graph, thread_id = build(saver), uuid.uuid4().hex
        start = {"messages": Thread(None, length).messages, "notes": notes}
        graph.invoke(start, agents.thread(thread_id))
        drain(saver)
        for _ in range(20):
            total.clear()
            agents.say(graph, TEXT, thread_id=thread_id)
            turns.append(sum(total))
        return f"{statistics.median(turns) * 1e3:.2f}"

    heading("Added to the saver's calls in a turn, ms", "Shape", "100 messages", "1,000 messages")
    large = {str(number): TEXT for number in range(4000)}
    shapes = {
        "A plain list": (agents.chain, None),
        "A delta channel": (partial(agents.chain, state=agents.delta_state(None, 1000)), None),
        "A subgraph": (partial(agents.chain, sub=agents.chain(None)), None),
        "1 MB of unchanged state": (agents.chain, large),
    }
    for name, (build, notes) in shapes.items():
        row(name, *(added(build, length, notes) for length in (100, 1000)))


def delivery(wrap, folder):
    heading("Delivery", "Measure", "Result")
    saver = wrap(TimedSqlite(folder))
    put_at, delays = [], []
    while len(delays) < 1000:
        if len(put_at) < 1000:
            put_at.append(time.perf_counter())
            Thread(saver).step()
        time.sleep(0.005)
        acknowledged = len(put_at) - saver.status().buffer_depth
        delays += [time.perf_counter() - moment for moment in put_at[len(delays) : acknowledged]]
    row("Put to acknowledgement, p99", f"{statistics.quantiles(delays, n=100)[98] * 1e3:.0f} ms")

    tell(folder / "ome", "down")
    for thread in (Thread(saver) for _ in range(1000)):
        for _ in range(10):
            thread.step()
    tell(folder / "ome", "up")
    depth = saver.status().buffer_depth
    row("A full buffer drains at", f"{depth / seconds(partial(drain, saver)):,.0f} claims/s")


def memory(wrap, folder):
    heading("Resident memory while OME is down", "Threads", "MB")
    tell(folder / "ome", "down")
    inner = TimedSqlite(folder)
    inner.conn.execute("PRAGMA synchronous = OFF")
    saver = wrap(inner)
    for count in range(1, 100_001):
        Thread(saver).step()
        if count in (1, 10_000, 100_000):
            row(f"{count:,}", psutil.Process().memory_info().rss >> 20)
    tell(folder / "ome", "up")
    row("Seconds to catch up on all", f"{seconds(partial(drain, saver)):.0f}")


def main(parts):
    describe_machine()
    logging.disable(logging.WARNING)
    with (
        tempfile.TemporaryDirectory() as name,
        fake_ome((folder := Path(name)) / "ome") as (env, _),
        background(sys.executable, "-c", STUB) as stub,
        OmeClient.from_env(env=env) as client,
    ):
        june_url = f"http://127.0.0.1:{int(stub.stdout.readline())}"
        opened = []

        def osyra(inner):
            while opened:
                opened.pop().close()
            settings = {"deployment_id": "bench", "buffer_dir": folder / "buffer", "env": env}
            opened.append(OsyraCheckpointSaver(inner, **settings))
            return opened[0]

        wrappers = {
            "osyra": osyra,
            "june-langgraph": partial(JuneSaver, june_url=june_url),
            "langgraph-ledger": partial(TracingCheckpointSaver, trace_root=folder / "traces"),
        }
        measures = {
            "put": partial(time_added_to_put, wrappers),
            "turn": partial(time_added_to_turn, wrappers, client),
            "shapes": partial(cost_by_shape, osyra),
            "delivery": partial(delivery, osyra),
            "memory": partial(memory, osyra),
        }
        for part in parts or measures:
            measures[part](folder)
        opened.pop().close()


if __name__ == "__main__":
    main(sys.argv[1:])
