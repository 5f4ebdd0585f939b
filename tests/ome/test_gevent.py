import os
import subprocess
import sys

WORKER = """
import gevent.monkey
gevent.monkey.patch_all()

from osyra_langgraph.ome.client import OmeClient

call = gevent.spawn(OmeClient.from_env().root)
gevent.sleep(0.01)
print("done" if call.ready() else "waiting", call.get().size)
"""


def test_a_slow_call_lets_other_greenlets_run(ome):
    ome.faults.stall = 2
    env = os.environ | ome.env("migration")
    printed = subprocess.check_output([sys.executable, "-c", WORKER], env=env, timeout=60)
    assert printed == b"waiting 0\n"
