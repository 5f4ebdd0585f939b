import json
import os
import re
import shlex
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import START, StateGraph

from agents import chain, say, thread
from mirroring import assert_mirrored, bodies, eventually
from osyra_langgraph.ome import bundle

MIGRATE = ["migrate", "langgraph", "--deployment-id", "test", "--source-saver-url", "store.sqlite"]


def use_tool(_):
    asking = AIMessage("", tool_calls=[{"name": "f", "args": {}, "id": "c"}])
    return {"messages": [asking, ToolMessage("done", tool_call_id="c")]}


@pytest.fixture
def migrate(osyra, ome, sqlite_saver):
    say(chain(sqlite_saver, tools=use_tool), "a", "b")
    say(chain(sqlite_saver), "x" * 70_000, thread_id="long")

    def run(*arguments, env=None):
        env = ome.env("migration") if env is None else env
        return osyra(*MIGRATE, "--output-dir", "out", *arguments, env=env)

    return run


def fields(done):
    return dict(re.findall(r"(?m)^ *([A-Z][\w ]+): +(.*)$", done.stdout))


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_run_adds_up_and_a_second_adds_nothing(migrate, client, sqlite_saver, tmp_path):
    done = migrate()
    assert done.returncode == 0, done.stderr
    assert "Thread t ... 6 messages, 2 tool calls ... bundle CID: bafy2bzace" in done.stdout
    expected = {
        "Threads found": "2",
        "Total observation claims": "4",
        "Total fact claims": "4 (2 tool calls + 2 tool results)",
        "Total claims": "8",
        "Total bundles": "2",
        "Imported": "8 new, 0 already in OME",
    }
    assert fields(done).items() >= expected.items()
    assert_mirrored(client, sqlite_saver)
    written = files(tmp_path / "out")
    skipped = [json.loads(line) for line in written["skipped.jsonl"].splitlines()]
    assert [(item["thread_id"], item["reason"]) for item in skipped] == [("long", "oversized")] * 2
    assert all(stat.S_IMODE(path.stat().st_mode) == 0o600 for path in (tmp_path / "out").iterdir())

    assert fields(migrate("--workers", 1))["Imported"] == "0 new, 8 already in OME"
    assert files(tmp_path / "out") == written


def test_batches_split_by_claims_and_cids_accumulate(migrate, tmp_path):
    migrate("--threads", "t", "--batch-size", 3)
    parts = [bundle.unseal(path.read_bytes()) for path in sorted(tmp_path.glob("out/*.ome"))]
    assert [sum("body" in entry for entry, _ in part.entries) for part in parts] == [3, 3, 2]
    migrate("--threads", " t, t,")
    assert len(list(tmp_path.glob("out/*.ome"))) == 1
    assert len((tmp_path / "out/.cids.txt").read_text().split()) == 4


def test_a_dry_run_needs_no_key_and_writes_nothing(migrate, sqlite_saver, tmp_path):
    chain(sqlite_saver).invoke({"messages": ["hi"], "notes": "x" * 48_000}, thread("heavy"))
    done = migrate("--dry-run", env={})
    assert done.returncode == 0
    expected = {"Total messages": "8", "Tool calls": "2", "Custom fields": "notes"}
    assert fields(done).items() >= expected.items()
    assert "custom-state field 'notes' is 47 KB" in done.stderr
    assert "WARN" not in migrate("--dry-run", "--no-include-custom-state").stderr
    assert not (tmp_path / "out").exists()


def test_without_an_endpoint_it_prints_the_command_that_imports(migrate, osyra, ome, client):
    done = migrate(env=ome.env("migration") | {"OSYRA_OME_ENDPOINT": ""})
    assert (done.returncode, bodies(client)) == (0, [])
    command = shlex.split(done.stdout.splitlines()[-1])
    assert osyra(*command[1:], env=ome.env("migration")).returncode == 0
    assert len(bodies(client)) == 8


def test_a_refused_import_still_writes_every_bundle(migrate, ome, tmp_path):
    done = migrate(env=ome.env("runtime"))
    assert done.returncode == 1
    assert "lacks the scope" in done.stderr
    assert len(list(tmp_path.glob("out/*.ome"))) == 2


@pytest.mark.parametrize("damage", ["type = 'pickle'", "checkpoint = x'c1'", "metadata = '['"])
def test_a_bad_row_fails_only_its_thread(migrate, sqlite_saver, client, damage):
    with sqlite_saver.conn as db:
        last = "SELECT max(checkpoint_id) FROM checkpoints WHERE thread_id = 'long'"
        db.execute(f"UPDATE checkpoints SET {damage} WHERE checkpoint_id = ({last})")
    done = migrate()
    assert done.returncode == 1
    assert "thread long failed: checkpoint" in done.stderr
    assert not list(client.entries("langgraph:test:thread:long"))
    assert_mirrored(client, sqlite_saver)


def test_any_thread_id_gives_a_safe_file_of_its_own(migrate, sqlite_saver, tmp_path):
    odd = ["../up", "/etc/x", "A", "a", "", "-rf", "x" * 1000, "\x1b[2Jé", "a,b"]
    for thread_id in odd:
        say(chain(sqlite_saver), "hi", thread_id=thread_id)
    done = migrate("--all-threads")
    names = [path.name for path in tmp_path.glob("out/*.ome")]
    assert len({name.lower() for name in names}) == len(odd) + 2
    assert all(re.fullmatch(r"\w[\w-]{,80}\.ome", name, re.ASCII) for name in names)
    assert "\x1b" not in done.stdout
    assert fields(migrate("--threads", r"a\,b"))["Threads found"] == "1"


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        (["--threads", "t,nope"], 1, "has no thread 'nope'"),
        (["--source-saver-type", "memory"], 2, "nothing to back-fill"),
        (["--source-saver-type", "postgres"], 2, "the source is sqlite"),
        (["--tag-format", "fixed"], 2, "must contain {thread_id}"),
        (["--threads", "t", "--all-threads"], 2, "not both"),
        (["--messages-key", "mesages"], 1, "no checkpoint has the state key 'mesages'"),
    ],
)
def test_mistakes_get_one_sentence(migrate, arguments, status, complaint):
    done = migrate(*arguments)
    assert done.returncode == status
    [line] = done.stderr.splitlines()
    assert complaint in line


def test_json_is_all_that_standard_output_gets(migrate):
    *threads, last = map(json.loads, migrate("--json", "--no-import").stdout.splitlines())
    assert [each["thread_id"] for each in threads] == ["long", "t"]
    assert last["summary"]["claims"] == 8


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_running_again_finishes_a_run_that_was_stopped(
    migrate, ome, client, sqlite_saver, tmp_path, stop
):
    # A shell's background jobs ignore Ctrl-C, and the command would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    ome.faults.stall = 600
    command = [Path(sys.executable).with_name("osyra"), *MIGRATE, "--output-dir", "out"]
    env = os.environ | ome.env("migration")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command, "--workers", "2"], env=env, cwd=tmp_path, **pipes) as running:
        eventually(lambda: list(tmp_path.glob("out/*.ome")))
        running.send_signal(stop)
        # The pipes close only once the workers are gone too.
        assert b"Traceback" not in running.communicate(timeout=30)[1]
    ome.faults.clear()
    assert migrate().returncode == 0
    assert_mirrored(client, sqlite_saver)
    assert len(files(tmp_path / "out")) == 4


def test_a_conversation_under_another_key_of_a_dict_state_is_pointed_out(migrate, sqlite_saver):
    builder = StateGraph(dict).add_node("bot", lambda state: state).add_edge(START, "bot")
    builder.compile(sqlite_saver).invoke({"history": [AIMessage("kept")]}, thread("odd"))
    assert "'history' holds messages" in migrate("--threads", "odd", "--dry-run").stderr
    done = migrate("--threads", "odd", "--messages-key", "history")
    assert (done.returncode, fields(done)["Imported"]) == (0, "1 new, 0 already in OME")


def test_a_run_with_another_key_names_the_rollback_that_it_needs(migrate, osyra, ome, sqlite_saver):
    graph = chain(sqlite_saver, bot=lambda _: {"notes": [AIMessage("kept elsewhere")]})
    graph.invoke({"notes": []}, thread("odd"))
    assert "'notes' holds messages" in migrate("--threads", "odd").stderr
    again = ["--threads", "odd", "--messages-key", "notes"]
    done = migrate(*again)
    assert done.returncode == 1
    assert "tombstone-by-query" in done.stderr
    rollback = ["--tag", "langgraph:test:thread:odd", "--reason", "backfill_rollback"]
    osyra("ome", "tombstone-by-query", *rollback, env=ome.env("migration"))
    assert fields(migrate(*again))["Imported"] == "1 new, 0 already in OME"


def test_settings_read_from_a_windows_file_mean_the_same(migrate, client, sqlite_saver):
    assert migrate("--deployment-id", "\ufefftest \r", "--threads", "\ufefft\r\n").returncode == 0
    assert_mirrored(client, sqlite_saver)
