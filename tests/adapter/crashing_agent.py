"""An agent for the process tests: `crashing_agent.py FOLDER SCENARIO NUMBER`."""

import atexit
import os
import random
import signal
import sqlite3
import sys
import threading
import traceback
from pathlib import Path

from langgraph.checkpoint.sqlite import SqliteSaver

from agents import chain, say, states
from osyra_langgraph import OsyraCheckpointSaver
from osyra_langgraph.ome.signing import KmsSigner, load_signer


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def open_store(folder, kind=SqliteSaver):
    db = sqlite3.connect(folder / "store.sqlite", check_same_thread=False, timeout=60)
    db.execute("PRAGMA synchronous = OFF")
    return kind(db)


def wrap(inner, folder, **settings):
    return OsyraCheckpointSaver(
        inner, deployment_id="test", buffer_dir=folder / "buffer", **settings
    )


def exits(folder, _):
    say(chain(wrap(open_store(folder), folder)), "a", "b")


def flushes_at_exit(folder, _):
    saver = wrap(open_store(folder), folder)
    atexit.register(lambda: print(saver.flush(30)))
    say(chain(saver), *"abcdef")


def exits_while_kms_stalls(folder, _):
    class Stalling(KmsSigner):
        def __init__(self):
            self.public_key = key.public_key

        def sign(self, message):
            if threading.current_thread().name.startswith("osyra-kms"):
                stalled.set()
                threading.Event().wait()
            return key.sign(message)

    key, stalled = load_signer(os.environ["OSYRA_SIGNER_KEY"]), threading.Event()
    graph = chain(wrap(open_store(folder), folder, signer=Stalling()))
    while not stalled.is_set():
        say(graph, "a")


def dies_right_after_the_inner_put(folder, _):
    class Doomed(SqliteSaver):
        def put(self, config, checkpoint, metadata, new_versions):
            stored = super().put(config, checkpoint, metadata, new_versions)
            if len(checkpoint["channel_values"].get("messages", ())) == 4:
                die()
            return stored

    say(chain(wrap(open_store(folder, Doomed), folder)), "a", "b")


def dies_on_a_full_disk(folder, _):
    import resource

    from langgraph.checkpoint.memory import MemorySaver

    graph = chain(wrap(MemorySaver(), folder))
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))
    say(graph, "a")
    die()


def talks_until_killed(folder, seed):
    chance = random.Random(seed)
    saver = wrap(open_store(folder), folder, buffer_size=chance.choice([2, 10_000]))
    graphs = {name: chain(saver, state) for name, state in states().items()}
    graphs["subgraph"] = chain(saver, sub=chain(None))
    threading.Timer(chance.uniform(0, 0.25), die).start()
    while True:
        kind = chance.choice(sorted(graphs))
        say(graphs[kind], str(chance.random()), thread_id=f"{kind} {seed // 6} {seed % 2}")


def is_killed_again_and_again(folder, rounds):
    """Two at a time on one buffer, each going on with threads of one that was killed.

    Forking saves each the second that importing takes.
    """
    # SqliteSaver's own set-up fails if two processes race to do it.
    store = open_store(folder)
    store.setup()
    store.conn.close()
    for seed in range(rounds):
        if os.fork() == 0:
            try:
                talks_until_killed(folder, seed)
            finally:
                traceback.print_exc()
                os._exit(1)
        if seed % 2 or seed == rounds - 1:
            for _ in range(1 + seed % 2):
                assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGKILL


def forks(folder, parent_sends_first):
    from langgraph.checkpoint.memory import MemorySaver

    saver = wrap(MemorySaver(), folder)
    if parent_sends_first:
        say(chain(saver), "parent")
        assert saver.flush(30)
    for worker in range(3):
        if os.fork() == 0:
            say(chain(saver), f"child {worker}", thread_id=str(worker))
            os._exit(0 if saver.flush(30) else 1)
    for _ in range(3):
        assert os.wait()[1] == 0


if __name__ == "__main__":
    globals()[sys.argv[2]](Path(sys.argv[1]), int(sys.argv[3]))
