"""The plugin as its users run it: a pytest process in a folder of their own."""

import json
import shlex
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

FIXTURES = Path(__file__).parents[2] / "fixtures"
CASE_BLIND = "savers.faulty.names:CaseBlind"


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(FIXTURES))

    def run(*arguments):
        return pytester.runpytest_subprocess("--osyra-conformance", *arguments, timeout=600)

    return run


def read_report(folder):
    return json.loads((folder / "report.json").read_text())


def statuses(section):
    return {check["id"]: check["status"] for check in section["checks"]}


def test_without_the_flag_nothing_heavy_is_imported(pytester):
    pytester.makepyfile(
        """
        import sys

        def test_modules():
            ours = {name for name in sys.modules if name.startswith(("osyra", "langgraph"))}
            assert ours == {"osyra_conformance", "osyra_conformance.plugin"}
        """
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_an_unsupported_langgraph_is_refused_in_one_sentence(run, pytester):
    pytester.mkdir("langgraph-0.1.19.dist-info")
    (pytester.path / "langgraph-0.1.19.dist-info" / "METADATA").write_text("Version: 0.1.19\n")
    result = run()
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["ERROR: LangGraph 0.1.19 is not supported*0.2.20 or later."])


def test_an_option_without_the_flag_is_refused(pytester):
    result = pytester.runpytest("--osyra-saver=memory")
    result.stderr.fnmatch_lines(["*--osyra-saver needs --osyra-conformance"])


def test_only_our_checks_run_unless_paths_are_given(pytester, run):
    pytester.makepyfile(test_mine="def test_mine(): pass", test_broken="syntax error")
    pytester.makeini("[pytest]\nfilterwarnings = error\ntestpaths = .")
    alone = run("-k", "basics.usable or mine")
    alone.assert_outcomes(passed=2)
    alone.stdout.fnmatch_lines(["*osyra: memory*", "*osyra: sqlite*", "Verdict: PASS*"])
    run("test_mine.py", "-k", "basics.usable or mine").assert_outcomes(passed=3)


def test_a_failure_explains_itself_and_its_rerun_command_works(pytester, run):
    chosen = "identity.case or basics or writes.round"
    result = run(f"--osyra-saver={CASE_BLIND}", "--osyra-timeout=40", "-k", chosen)
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    labels = ["Expected", "Actual", "Impact", "Likely cause", "Reproduction", "Rerun"]
    result.stdout.fnmatch_lines(["corruption: *", *(f"{label} *" for label in labels)])
    summary = "Sound as far as it was checked, except with identity (corruption)."
    result.stdout.fnmatch_lines([summary, "Verdict: FAIL*"])
    # Where CI is set, pytest's short summary repeats the whole message.
    (line,) = {line for line in result.outlines if line.startswith("Rerun")}
    assert "--osyra-timeout=40" in line
    pytester.run(sys.executable, "-m", *shlex.split(line)[1:]).assert_outcomes(failed=1)
    run(f"--osyra-saver={CASE_BLIND}", "--lf").assert_outcomes(failed=1)


def test_strict_msgpack_raises_no_false_alarm(run, monkeypatch):
    monkeypatch.setenv("LANGGRAPH_STRICT_MSGPACK", "true")
    chosen = "transparency.failed_put or resilience.sudden_death"
    run("--osyra-saver=sqlite", "-k", chosen).assert_outcomes(passed=2)


def test_tracing_is_off_in_checks_though_langsmith_has_seen_it_on(pytester, run, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "true")
    pytester.makepyfile(
        mine="""
        import atexit
        from langgraph.checkpoint.memory import MemorySaver
        from langsmith.utils import tracing_is_enabled

        assert tracing_is_enabled()
        atexit.register(lambda: print("tracing afterwards:", tracing_is_enabled()))

        def make():
            assert not tracing_is_enabled()
            return MemorySaver()
        """
    )
    result = run("--osyra-saver=mine.py:make", "-k", "basics.usable")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["tracing afterwards: True"])


def test_an_endless_time_limit_is_refused(run):
    result = run("--osyra-timeout=inf")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*--osyra-timeout must be a positive number of seconds"])


def test_a_run_that_checked_nothing_fails(run):
    result = run("--osyra-saver=memory", "-k", "storage.reopen")
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["Verdict: FAIL.*Nothing was checked for memory."])


def test_a_partial_run_says_that_it_is_not_for_sign_off(pytester, run):
    result = run("--osyra-saver=memory", "--osyra-report=out", "-k", "identity.case or delete.")
    assert result.ret == pytest.ExitCode.OK
    lines = [
        "deletion * sound *",
        "identity * partly checked *",
        "Verdict: PASS.*not fit for sign*",
    ]
    result.stdout.fnmatch_lines(lines)
    assert read_report(pytester.path / "out")["complete"] is False
    for name in ("report.html", "report.md"):
        assert "PASS (partial)" in (pytester.path / "out" / name).read_text()


def test_a_retry_does_not_hide_a_failure(pytester, run):
    pytester.makepyfile(
        mine="""
        from langgraph.checkpoint.memory import MemorySaver

        slips = [None]

        class Flaky(MemorySaver):
            def put_writes(self, *args, **kwargs):
                return slips.pop() if slips else super().put_writes(*args, **kwargs)
        """
    )
    result = run("--osyra-saver=mine.py:Flaky", "-k", "writes.round_trip", "--reruns=1")
    assert (result.ret, result.parseoutcomes()["rerun"]) == (pytest.ExitCode.TESTS_FAILED, 1)
    result.stdout.fnmatch_lines(["Verdict: FAIL*"])


def test_a_projects_fixtures_and_hooks_find_a_module(pytester, run):
    pytester.makeconftest(
        """
        import pytest

        def pytest_collection_modifyitems(items):
            items.sort(key=lambda item: item.module.__name__)

        @pytest.fixture(autouse=True, scope="module")
        def name(request):
            return request.module.__name__
        """
    )
    run("-k", "basics.usable").assert_outcomes(passed=2)


def test_a_broken_conftest_leaves_no_earlier_report(pytester, run):
    pytester.makeconftest("import no_such_module")
    (report := pytester.mkdir("out") / "report.json").write_text("{}")
    assert run("--osyra-report=out").ret == pytest.ExitCode.USAGE_ERROR
    assert not report.exists()


def test_a_factory_that_starts_to_skip_fails_the_run(pytester, run):
    pytester.makepyfile(
        mine="""
        import pytest
        from langgraph.checkpoint.memory import MemorySaver

        savers = [MemorySaver() for _ in range(4)]

        def make():
            return savers.pop() if savers else pytest.skip("the server is gone")
        """
    )
    result = run("--osyra-saver=mine.py:make", "-k", "basics.usable or basics.lookups")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*the factory skipped*", "Actual * the server is gone"])


@pytest.mark.parametrize(
    ("module", "extra"),
    [("hypothesis", "conformance"), ("langgraph.checkpoint.postgres", "postgres")],
)
def test_a_missing_extra_is_named(pytester, run, module, extra):
    pytester.makeconftest(f"import sys; sys.modules[{module!r}] = None")
    result = run("--osyra-saver=postgres", "-p", "no:hypothesispytest")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([f"ERROR: *`{extra}` extra"])


def test_an_unusable_saver_fails_once_and_shows_no_password(pytester, run):
    pytester.makepyfile(
        mine="""
        def make():
            print("connecting with password=hunter2")
            raise OSError("no route to postgresql://ada:hunter2@db/app")
        """
    )
    bare = "langgraph.checkpoint.base:BaseCheckpointSaver"
    options = ["--osyra-report=out", "--junitxml=out/junit.xml", "--showlocals"]
    result = run(f"--osyra-saver={bare}", "--osyra-saver=mine.py:make", *options)
    assert result.parseoutcomes()["failed"] == 2
    assert "passed" not in result.parseoutcomes()
    result.stdout.fnmatch_lines(["*the saver implements nothing", "*no route to*ada:[*][*][*]@db*"])
    written = [path.read_text() for path in (pytester.path / "out").iterdir()]
    assert len(written) == 4
    assert "hunter2" not in "".join([*written, *result.outlines, *result.errlines])


def test_a_factory_that_cannot_be_loaded_gives_one_message_and_no_report(pytester, run):
    earlier = pytester.mkdir("out") / "report.json"
    earlier.write_text('{"verdict": "PASS"}')
    result = run("--osyra-saver=missing.py:make", "--osyra-report=out")
    assert not earlier.exists()
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    (message,) = filter(None, result.errlines)
    assert "cannot load --osyra-saver missing.py:make" in message


def test_reports_work_under_xdist_beside_junit_with_one_seed(pytester, run):
    options = ["-n2", "--osyra-report=out", "--junitxml=junit.xml", "--osyra-profile=quick"]
    run(f"--osyra-saver={CASE_BLIND}", *options, "-k", "identity.case or writes.")
    report = read_report(pytester.path / "out")
    assert report["verdict"] == "FAIL"
    assert (report["counts"]["failed"], report["counts"]["passed"]) == (1, 6)
    assert "langgraph" in report["versions"]
    checks = {check["id"]: check for check in report["sections"][0]["checks"]}
    assert checks["values.large"]["reason"] == "not in the quick profile"
    rerun = checks["identity.case"]["findings"][0]["rerun"]
    assert f"--osyra-seed={report['facts']['seed']} " in rerun
    assert len(ElementTree.parse(pytester.path / "junit.xml").findall(".//testcase")) == 7


def test_a_waiver_passes_the_run_until_it_is_stale(pytester, run):
    pytester.makepyprojecttoml(
        """
        [[tool.osyra.waivers]]
        check = "identity.case"
        reason = "ids are always lower case"
        """
    )
    options = ["--osyra-report=out", "-k", "identity.case"]
    assert run(f"--osyra-saver={CASE_BLIND}", *options).ret == pytest.ExitCode.OK
    assert read_report(pytester.path / "out")["counts"]["waived"] == 1
    assert "ids are always lower case" in (pytester.path / "out/report.html").read_text()
    stale = run("--osyra-saver=memory", *options)
    assert stale.ret == pytest.ExitCode.TESTS_FAILED
    stale.stdout.fnmatch_lines(["Stale waiver*"])


def test_the_run_goes_on_and_ends_whatever_a_saver_does(pytester, run):
    pytester.makepyfile(
        stuck="""
        import asyncio, threading
        from langgraph.checkpoint.memory import InMemorySaver

        class Stuck(InMemorySaver):
            def put_writes(self, config, writes, task_id, task_path=""):
                while not writes:
                    pass
                if writes[0][0] == "messages":  # In one of LangGraph's pool threads.
                    threading.Event().wait()
                super().put_writes(config, writes, task_id, task_path)

            async def alist(self, config, *, limit=None, **query):
                while limit == 0:
                    await asyncio.sleep(0)
                for found in self.list(config, limit=limit, **query):
                    yield found
        """
    )
    hanging = ["writes.empty_batch", "list.zero_limit", "graphs.conversation"]
    later = ["concurrency.parallel_tasks", "delta.history"]
    options = ["--osyra-timeout=3", "--osyra-report=out", "-k", " or ".join(hanging + later)]
    result = run("--osyra-saver=stuck:Stuck", *options)
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["*saver.put_writes hangs or loops", "*stuck.py:* in put_writes"])
    found = statuses(read_report(pytester.path / "out")["sections"][0])
    assert [found[check] for check in hanging + later] == ["failed"] * 3 + ["passed"] * 2


def test_a_new_suite_is_one_module_with_fixtures_and_figures(pytester, run, monkeypatch):
    monkeypatch.setenv("OSYRA_OME_ENDPOINT", "127.0.0.1:1")
    pytester.mkdir("more").joinpath("extra.py").write_text(
        "import os, pytest\n"
        "from osyra_conformance.checks import Suite\n"
        "suite = Suite('extra', capability='extras', position=500)\n"
        "@pytest.fixture(scope='session')\n"
        "def answer(): return 42\n"
        "@suite.check(impact='i', cause='c', each_mode=False)\n"
        "def figure(trial, answer):\n"
        "    assert 'OSYRA_OME_ENDPOINT' not in os.environ\n"
        "    trial.measure('answer', answer, 'ms')\n"
    )
    pytester.makeconftest("from osyra_conformance import suites; suites.__path__.append('more')")
    result = run("--osyra-saver=memory", "--osyra-report=out", "-k", "extra.figure")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["extra.figure*answer*42 ms"])
    assert "42 ms" in (pytester.path / "out/report.md").read_text()
