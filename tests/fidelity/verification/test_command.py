import json
import re
import shutil
import subprocess

import pytest

from osyra_langgraph.backfill.stores.base import Link
from osyra_langgraph.errors import ConfigurationError
from osyra_langgraph.fidelity.verification import canary
from osyra_langgraph.fidelity.verification.history import choose_sample
from osyra_langgraph.fidelity.verification.outcome import checkpoint_tree
from osyra_langgraph.fidelity.verification.results import State

HOSTILE = "<script>document.title='run'</script>\x1b[2J"


@pytest.fixture
def verify(osyra, ome):
    def run(*arguments):
        command = "verify", "langgraph", "--deployment-id", "prod"
        return osyra(*command, *arguments, env=ome.env("migration"))

    return run


def alter(claims, records):
    claims[0]["body"] = "secret, but another"


def test_both_phases_pass_and_the_source_is_untouched(verify, deployment, ome, tmp_path):
    deployment.chat()
    deployment.backfill()
    before = (tmp_path / "store.sqlite").read_bytes()
    canary_flags = "--canary", 3, "--canary-env", ome.data / "runtime.env"
    done = verify("--source-saver-url", deployment.address, "--seed", 7, "--json", *canary_flags)
    thread, summary = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, summary["verdict"], thread["thread_id"]) == (0, "PASS", "t")
    assert (summary["history"]["percent"], summary["history"]["seed"]) == (100, 7)
    runtime = summary["runtime"]
    assert runtime["on_time"] == len(runtime["latencies_ms"]) == 3
    assert runtime["thread_id"].startswith("osyra-canary-")
    assert len(list(deployment.client.claims(deployment.options.tag(runtime["thread_id"])))) == 6
    assert (tmp_path / "store.sqlite").read_bytes() == before


@pytest.mark.parametrize(("history", "runtime"), [(True, True), (True, False), (False, True)])
def test_a_report_is_complete_only_with_both_phases(
    verify, deployment, ome, tmp_path, history, runtime
):
    deployment.chat()
    deployment.backfill()
    source = ("--source-saver-url", deployment.address) if history else ()
    canary_flags = ("--canary", 1, "--canary-env", ome.data / "runtime.env") if runtime else ()
    assert verify(*source, *canary_flags, "--report", "out").returncode == 0
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert (report["verdict"], report["complete"]) == ("PASS", history and runtime)


def test_picking_the_threads_makes_a_pass_partial(verify, deployment, ome):
    deployment.chat()
    deployment.backfill()
    flags = "--source-saver-url", deployment.address, "--canary", 1
    flags += "--canary-env", ome.data / "runtime.env"
    assert verify(*flags).stdout.endswith(" PASS\n")
    assert verify(*flags, "--threads", "t").stdout.endswith(" PASS (partial)\n")


def test_a_failure_is_reported_as_text_in_a_real_browser(verify, deployment, ome, tmp_path):
    deployment.chat(HOSTILE)
    deployment.backfill(alter)
    canary_flags = "--canary", 2, "--canary-env", ome.data / "runtime.env"
    done = verify("--source-saver-url", deployment.address, "--report", "out", *canary_flags)
    assert done.returncode == 1 and "altered: thread <script>" in done.stdout
    written = [path.read_text() for path in (tmp_path / "out").iterdir()]
    assert len(written) == 3
    assert not [text for text in (done.stdout, *written) if "secret" in text or "\x1b" in text]

    if not (browser := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    flags = "--headless", "--no-sandbox", "--dump-dom", f"--user-data-dir={tmp_path / 'profile'}"
    offline = "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"
    page = (tmp_path / "out" / "report.html").as_uri()
    dom = subprocess.check_output([browser, *flags, *offline, page], text=True, timeout=100)
    assert re.search(r"<title>FAIL: ", dom) and "<script" not in dom
    assert "Thread &lt;script&gt;document.title" in dom
    assert (dom.count("<rect"), dom.count("<circle")) == (2, 2)
    assert dom.index("FAIL</span>") < dom.index("99.5%") < dom.index("seed") < dom.index("Approver")


def test_a_phase_that_was_not_run_says_so(verify, deployment, ome):
    deployment.chat()
    deployment.backfill()
    history_only = verify("--source-saver-url", deployment.address, "--threads", "t")
    canary_only = verify("--canary", 1, "--canary-env", ome.data / "runtime.env")
    assert (history_only.returncode, canary_only.returncode) == (0, 0)
    assert re.search(r"Runtime fidelity: +not run", history_only.stdout)
    assert re.search(r"History fidelity: +not run", canary_only.stdout)


def test_a_run_that_breaks_off_leaves_no_earlier_verdict(verify, deployment, ome, tmp_path):
    deployment.chat()
    deployment.backfill()
    arguments = "--source-saver-url", deployment.address, "--report", "out"
    assert verify(*arguments).returncode == 0
    ome.faults.down = True
    assert verify(*arguments).returncode == 1
    assert list((tmp_path / "out").iterdir()) == []


@pytest.mark.parametrize(("flags", "named"), [((), "No source"), (("--canary", 1), "--canary-env")])
def test_wrong_usage(verify, flags, named):
    done = verify(*flags)
    assert (done.returncode, done.stdout) == (2, "") and named in done.stderr


def test_a_canary_that_does_not_arrive_fails_with_the_cause(ome, deployment, monkeypatch):
    monkeypatch.setattr(canary, "LIMIT_SECONDS", 1)
    ome.expire_grant("runtime")
    found = canary.run_canary(deployment.client, ome.env("runtime"), deployment.options, 2)
    assert (found.passed, found.latencies) == (False, [None, None])
    assert "OSY-AUTH-1071" in found.summary


def test_one_late_step_fails_the_canary():
    assert canary.Canary("t", [0.1] * 999 + [5.0]).passed
    assert not canary.Canary("t", [0.1] * 999 + [5.01]).passed


def test_the_canary_file_is_read_as_people_save_it(tmp_path, monkeypatch):
    monkeypatch.setenv("OSYRA_SIGNER_KEY", "the migration key")
    path = tmp_path / "runtime.env"
    path.write_bytes(b"\xef\xbb\xbf# it's for the agent\r\nexport OSYRA_SIGNER_DID=did:a:b\r\n")
    with pytest.raises(ConfigurationError, match="does not set OSYRA_SIGNER_KEY"):
        canary.canary_environment(path, "ws")
    path.write_bytes(path.read_bytes() + b'\r\nOSYRA_SIGNER_KEY="my key.pem"\r\n')
    env = canary.canary_environment(path, "ws")
    names = "OSYRA_WORKSPACE_ID", "OSYRA_SIGNER_DID", "OSYRA_SIGNER_KEY"
    assert [env[name] for name in names] == ["ws", "did:a:b", "my key.pem"]


def test_the_seed_decides_the_sample():
    class Store:
        location = "somewhere"

        def thread_ids(self):
            return [f"{number:03}" for number in range(300)]

    one, again, other, everything = (
        choose_sample(Store(), None, seed).thread_ids for seed in (0, 0, 1, None)
    )
    assert one == again != other
    assert (len(set(one)), len(everything)) == (100, 300)


def test_the_drawing_shows_forks_and_folds_straight_runs():
    parents = {"a": None, "b": "a", "c": "b", "d": "b", "e": "c", "f": "d"}
    states = {Link("", name, parent): State.MATCHES for name, parent in parents.items()}
    states |= {Link("", "f", "d"): State.DIFFERS, Link("sound", "g", None): State.MATCHES}
    dots = checkpoint_tree(states).dots()
    assert [(dot.node.label, dot.node.parent, dot.lane) for dot in dots] == [
        ("matches: a and 1 more", None, 0),
        ("matches: c and 1 more", 0, 1),
        ("matches: d", 0, 0),
        ("differs: f", 2, 0),
    ]
