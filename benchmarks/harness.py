"""What the benchmarks share: a fake OME in another process, and tables."""

import os
import platform
import shlex
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

BIN = Path(sys.executable).parent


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
            dict(word.split("=", 1) for word in shlex.split(path.read_text()) if "=" in word)
            for path in (folder / "runtime.env", folder / "migration.env")
        ]


def tell(folder, order):
    subprocess.run([BIN / "osyra-fake-ome", "--data", folder, "--tell", order], check=True)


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
