"""Real processes that exit, fork and get killed. `KILLS=1000 pytest -k killed` is the long run."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import MemorySaver

import agents
from mirroring import assert_as_the_oracle_says, assert_mirrored, bodies
from osyra_langgraph.backfill.stores.saver import SaverStore


@pytest.fixture
def agent(ome, tmp_path):
    def run(scenario, number=0, timeout=3000):
        script = Path(__file__).with_name("crashing_agent.py")
        env = os.environ | ome.env("runtime") | {"PYTHONPATH": str(Path(agents.__file__).parent)}
        command = [sys.executable, script, tmp_path, scenario, str(number)]
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=timeout)

    return run


def test_a_normal_exit_flushes(agent, client):
    done = agent("exits")
    assert (done.returncode, done.stdout) == (0, "")
    assert bodies(client) == ["a", "re: a", "b", "re: b"]


def test_an_application_can_flush_in_its_own_exit_hook(agent, client):
    assert agent("flushes_at_exit").stdout == "True\n"
    assert len(bodies(client)) == 12


def test_an_exit_does_not_wait_for_kms(agent):
    assert agent("exits_while_kms_stalls", timeout=120).returncode == 0


def test_what_an_exit_could_not_send_goes_on_the_next_start(agent, ome, client, wrap):
    ome.faults.stall = 600
    assert agent("exits").returncode == 0
    ome.faults.clear()
    saver = wrap(MemorySaver())
    assert saver.flush(30)
    assert bodies(client) == ["a", "re: a", "b", "re: b"]
    assert saver.status().lost == 0


def test_a_kill_between_the_inner_put_and_the_buffer(agent, client, wrap, sqlite_saver):
    assert agent("dies_right_after_the_inner_put").returncode == -signal.SIGKILL
    assert wrap(sqlite_saver).flush(30)
    assert bodies(client) == ["a", "re: a", "b", "re: b"]
    assert_mirrored(client, sqlite_saver)


def test_a_kill_on_a_full_disk_is_counted_by_the_next_start(agent, wrap, caplog):
    assert agent("dies_on_a_full_disk").returncode == -signal.SIGKILL
    saver = wrap(MemorySaver())
    saver.flush(30)
    assert saver.status().lost == 1
    assert "osyra migrate langgraph" in caplog.text


@pytest.mark.parametrize("parent_sends_first", [0, 1])
def test_forked_workers_deliver(agent, client, parent_sends_first):
    done = agent("forks", parent_sends_first)
    assert done.returncode == 0, done.stderr
    for worker in range(3):
        assert bodies(client, str(worker)) == [f"child {worker}", f"re: child {worker}"]


def test_processes_killed_at_random_lose_nothing(agent, client, wrap, sqlite_saver):
    done = agent("is_killed_again_and_again", os.environ.get("KILLS", 24))
    assert done.returncode == 0, done.stderr
    saver = wrap(sqlite_saver)
    assert saver.flush(120)
    assert saver.status().lost == 0
    thread_ids = SaverStore(sqlite_saver).thread_ids()
    assert len(thread_ids) > 2
    for thread_id in thread_ids:
        assert_as_the_oracle_says(client, sqlite_saver, thread_id)
        assert_mirrored(client, sqlite_saver, thread_id)
