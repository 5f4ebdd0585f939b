"""Turns checks into pytest items, for each saver that the run names."""

import json
import os
import textwrap
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import pytest
from langsmith.utils import get_env_var

from osyra_conformance import suites
from osyra_conformance.builtin_savers import BuiltInSavers
from osyra_conformance.checks import Check, all_checks, suite_modules
from osyra_conformance.factories import load_factory
from osyra_conformance.reporter import RESULT_ATTRIBUTE, Reporter
from osyra_conformance.runner import Runner
from osyra_conformance.settings import WORKER_SEED, Settings
from osyra_conformance.waivers import Waiver, apply_waivers, load_waivers
from osyra_conformance.watchdog import exit_despite_stuck_threads
from osyra_langgraph.fidelity.report import CheckResult, Severity, Status
from osyra_langgraph.redaction import redact

# With these set, a check's graphs could be sent to somebody's real workspace.
_HIDDEN_VARIABLES = ("OSYRA_", "LANGSMITH_TRACING", "LANGCHAIN_TRACING")
_LABEL_WIDTH = 14


def register(config: pytest.Config) -> None:
    settings = Settings.from_config(config)
    folder = config.invocation_params.dir
    resources = ExitStack()
    config.add_cleanup(resources.close)
    built_in = BuiltInSavers(resources)
    runners = [
        Runner(spec, load_factory(spec, folder, built_in), settings) for spec in settings.savers
    ]
    for runner in runners:
        resources.callback(runner.close)
    known = all_checks()
    waivers = load_waivers(folder, [check.id for check in known])
    required = [check for check in known if not check.option or config.getoption(check.option)]
    checks = [check for check in required if settings.profile.includes(check.quick)]
    for module in suite_modules():
        config.pluginmanager.register(module)  # For its fixtures.
    config.pluginmanager.register(Collection(settings, runners, checks, waivers))
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Reporter(settings, required))


class Collection:
    def __init__(
        self,
        settings: Settings,
        runners: Sequence[Runner],
        checks: Sequence[Check],
        waivers: Sequence[Waiver],
    ) -> None:
        self.settings = settings
        self.runners = runners
        self.checks = checks
        self.waivers = waivers

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[WORKER_SEED] = self.settings.seed

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        if session.config.args_source is not pytest.Config.ArgsSource.ARGS:
            session.config.args = []

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session):
            path = collector.path / "osyra"
            report.result += [
                SaverChecks.from_parent(collector, path=path, runner=runner, collection=self)
                for runner in self.runners
            ]
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, CheckItem):
            report.sections = [(title, redact(text)) for title, text in report.sections]
            if report.when == "call" or not report.passed:
                # As text, which is how it can travel from an xdist worker.
                message = {"saver": item.runner.spec, "result": asdict(item.result_for(report))}
                setattr(report, RESULT_ATTRIBUTE, json.dumps(message))
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        exit_despite_stuck_threads(int(session.exitstatus))


class SaverChecks(pytest.Module):
    """A module, since projects' fixtures and hooks take every test to have one."""

    def __init__(self, *, runner: Runner, collection: Collection, **kwargs: Any) -> None:
        kwargs.update(name=runner.spec, nodeid=f"osyra::{runner.spec}")
        super().__init__(**kwargs)
        self.runner = runner
        self.collection = collection
        self.obj = suites

    def collect(self) -> Iterator[pytest.Item]:
        waivers = self.collection.waivers
        for check in self.collection.checks:
            yield CheckItem.from_parent(
                self, name=check.id, check=check, runner=self.runner, waivers=waivers
            )


class CheckItem(pytest.Function):
    result: CheckResult | None = None

    def __init__(
        self, *, check: Check, runner: Runner, waivers: Sequence[Waiver], **kwargs: Any
    ) -> None:
        def run(request: pytest.FixtureRequest) -> None:
            with _variables_hidden():
                fixtures = {name: request.getfixturevalue(name) for name in check.fixtures}
                self.result = apply_waivers(waivers, runner.spec, runner.run(check, fixtures))
            _tell_pytest(self.result)

        super().__init__(callobj=run, **kwargs)
        self.check = check
        self.runner = runner
        # A project that turns warnings into errors must get the same verdict.
        self.add_marker(pytest.mark.filterwarnings("ignore"))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.name}[{self.runner.spec}]"

    def result_for(self, report: pytest.TestReport) -> CheckResult:
        if self.result and report.when == "call":
            return self.result
        status = Status.NOT_RUN if report.skipped else Status.FAILED
        # A skip comes as its file, its line and its reason.
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
        return self.check.result(status, reason=redact(reason))


@contextmanager
def _variables_hidden() -> Iterator[None]:
    # LangSmith reads each variable once, so it must forget them on the way in and out.
    forget = cast(Any, get_env_var).cache_clear
    with ExitStack() as restore:
        restore.callback(forget)
        patch = restore.enter_context(pytest.MonkeyPatch.context())
        for name in [name for name in os.environ if name.startswith(_HIDDEN_VARIABLES)]:
            patch.delenv(name)
        forget()
        yield


def _tell_pytest(result: CheckResult) -> None:
    match result.status:
        case Status.FAILED:
            pytest.fail(_failure_message(result), pytrace=False)
        case Status.WAIVED:
            pytest.xfail(result.reason)
        case Status.NOT_RUN | Status.NOT_APPLICABLE:
            pytest.skip(f"{result.status.label}: {result.reason}")


def _failure_message(result: CheckResult) -> str:
    lines = [result.reason] if result.reason else []
    for finding in result.findings:
        if finding.severity is not Severity.NOTE:
            lines += [f"{finding.severity}: {finding.summary}", ""]
            for label, text in {"Rule": result.title, **finding.details()}.items():
                body = textwrap.indent(text, " " * _LABEL_WIDTH)[_LABEL_WIDTH:]
                lines.append(f"{label:{_LABEL_WIDTH}}{body}")
    return "\n".join(lines)
