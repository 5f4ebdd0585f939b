"""Gathers results, from this process or from xdist's workers, and ends the run with a verdict."""

import json
from collections.abc import Iterator, Sequence

import pytest

from osyra_conformance.checks import Check
from osyra_conformance.settings import Settings
from osyra_conformance.verdict import NOT_IN_PROFILE, NOT_SELECTED, build_report
from osyra_langgraph.fidelity.report import CheckResult, Report, Status, Table, write_report

RESULT_ATTRIBUTE = "osyra_result"
_UNEVENTFUL = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
_TERMINAL_TABLES = ("Capabilities", "Figures")


class Reporter:
    def __init__(self, settings: Settings, checks: Sequence[Check]) -> None:
        self._settings = settings
        self._report: Report | None = None
        self._results = {
            spec: {check.id: _left_out(check, settings) for check in checks}
            for spec in settings.savers
        }

    def pytest_report_header(self) -> str:
        return f"osyra: {self._settings.profile.name} profile, seed {self._settings.seed}"

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if text := getattr(report, RESULT_ATTRIBUTE, None):
            message = json.loads(text)
            result = CheckResult.from_json(message["result"])
            results = self._results[message["saver"]]
            # Another plugin may retry a check, but a fault that shows only at times is a fault.
            if results[result.id].status is not Status.FAILED:
                results[result.id] = result

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.config.option.collectonly:
            return
        results = {spec: list(by_id.values()) for spec, by_id in self._results.items()}
        uneventful = session.exitstatus in _UNEVENTFUL
        self._report = build_report(self._settings, results, uneventful)
        if uneventful and not self._report.passed:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if self._settings.report_folder:
            write_report(self._report, self._settings.report_folder)

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if (report := self._report) is None:
            return
        write = terminalreporter.write_line
        for section in report.sections:
            terminalreporter.write_sep("=", f"osyra: {section.title}")
            for table in section.tables:
                if table.title in _TERMINAL_TABLES:
                    write("\n".join(_aligned(table)))
            for name, value in section.facts.items():
                write(f"{name}: {value}")
            write(section.summary, bold=True)
        write("")
        if folder := self._settings.report_folder:
            write(f"Report: {folder / 'report.html'}")
        verdict = f"Verdict: {report.verdict}. {report.summary}"
        write(verdict, bold=True, green=report.passed, red=not report.passed)


def _left_out(check: Check, settings: Settings) -> CheckResult:
    reason = NOT_SELECTED if settings.profile.includes(check.quick) else NOT_IN_PROFILE
    return check.result(Status.NOT_RUN, reason=reason)


def _aligned(table: Table) -> Iterator[str]:
    rows = [[str(cell) for cell in row] for row in (table.columns, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
