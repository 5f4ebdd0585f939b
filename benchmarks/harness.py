"""What the benchmarks share: a fake OME in another process, and tables."""

import os
import platform
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from osyra_fake_ome.server import DEFAULT_WORKSPACE
from osyra_langgraph.fidelity.verification.canary import canary_environment

BIN = Path(sys.executable).parent
# Run from a small process, since a child's peak memory starts at that of its parent.
PEAK = (
    "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL);"
    "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss >> 10)"
)


@contextmanager
def background(*command):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def fake_ome(folder):
    """Gives the runtime and the migration signer's variables."""
    with background(BIN / "osyra-fake-ome", "--data", folder, "--port", "0") as server:
        server.stdout.readline()
        yield [
            canary_environment(folder / f"{role}.env", DEFAULT_WORKSPACE)
            for role in ("runtime", "migration")
        ]


def tell(folder, order):
    subprocess.run([BIN / "osyra-fake-ome", "--data", folder, "--tell", order], check=True)


def osyra(env, *arguments):
    """Seconds, and the peak memory of its largest process in MB."""
    started = time.perf_counter()
    command = [sys.executable, "-c", PEAK, BIN / "osyra", *map(str, arguments)]
    peak = subprocess.check_output(command, env=os.environ | env)
    return time.perf_counter() - started, int(peak)


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def heading(title, *columns):
    print(f"\n{title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def describe_machine():
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
