"""From the results of checks to grades, a verdict and a report."""

import platform
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata

from osyra_conformance.driver import MISSING_METHOD
from osyra_conformance.settings import Settings
from osyra_langgraph.fidelity.report import CheckResult, Report, Section, Severity, Status, Table
from osyra_langgraph.fidelity.report.model import count_statuses

Results = Sequence[CheckResult]

NOT_SELECTED = "not selected, or not reached"
NOT_IN_PROFILE = "not in the quick profile"
_PARTLY = "partly checked"
_RAN = (Status.PASSED, Status.FAILED, Status.WAIVED)
_COUNTED = (Status.PASSED, Status.FAILED, Status.WAIVED, Status.NOT_RUN, Status.NOT_APPLICABLE)
_PACKAGES = (
    "osyra-langgraph",
    "langgraph",
    "langgraph-checkpoint",
    "langgraph-checkpoint-sqlite",
    "langgraph-checkpoint-postgres",
    "langgraph-checkpoint-conformance",
    "langchain-core",
)


def build_report(settings: Settings, results: Mapping[str, Results], uneventful: bool) -> Report:
    """`uneventful`: pytest itself saw no failure, error or interruption."""
    counts = {spec: count_statuses(checks) for spec, checks in results.items()}
    totals = count_statuses(check for checks in results.values() for check in checks)
    sentences = [", ".join(f"{totals[status]} {status.label}" for status in _COUNTED) + "."]
    unchecked = [spec for spec, count in counts.items() if not any(map(count.get, _RAN))]
    complete = not any(map(_is_partial, results.values()))
    if unchecked:
        sentences.append(f"Nothing was checked for {', '.join(unchecked)}.")
    if not uneventful and not totals[Status.FAILED]:
        sentences.append("The run was cut short, or another test or plugin failed it.")
    elif not (complete or unchecked or totals[Status.FAILED]):
        sentences.append("Checks were left out, so this run is not fit for sign-off.")
    return Report(
        title="LangGraph saver conformance",
        passed=uneventful and not unchecked and not totals[Status.FAILED],
        summary=" ".join(sentences),
        facts={
            "seed": settings.seed,
            "profile": settings.profile.name,
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        },
        versions=_versions(),
        sections=[_section(spec, checks) for spec, checks in results.items()],
        complete=complete,
    )


def _is_partial(checks: Results) -> bool:
    return any(check.reason in (NOT_SELECTED, NOT_IN_PROFILE) for check in checks)


def _section(spec: str, checks: Results) -> Section:
    by_capability: dict[str, list[CheckResult]] = defaultdict(list)
    for check in checks:
        if check.status is not Status.NOTED:
            by_capability[check.capability].append(check)
    grades = {name: _grade(members) for name, members in by_capability.items()}
    capabilities = Table(
        "Capabilities",
        ["capability", "grade", *(status.label for status in _COUNTED)],
        [
            [name, grades[name], *(count_statuses(members)[status] for status in _COUNTED)]
            for name, members in by_capability.items()
        ],
    )
    tables = [table for table in (capabilities, *_detail_tables(checks)) if table.rows]
    missing = sorted(
        {
            check.reason.removeprefix(MISSING_METHOD)
            for check in checks
            if check.reason.startswith(MISSING_METHOD)
        }
    )
    facts = {"Optional methods it lacks": ", ".join(missing)} if missing else {}
    return Section(spec, _summary(checks, grades), facts, tables, checks)


def _grade(checks: Results) -> str:
    failed = [check for check in checks if check.status is Status.FAILED]
    severities = {finding.severity for check in failed for finding in check.findings}
    for severity in (Severity.CORRUPTION, Severity.REFUSAL):
        if severity in severities:
            return severity.value
    statuses = {check.status for check in checks}
    worst_first = (Status.FAILED, Status.WAIVED, Status.PASSED, Status.NOT_RUN)
    worst = next((each for each in worst_first if each in statuses), Status.NOT_APPLICABLE)
    if worst is Status.PASSED:
        return _PARTLY if _is_partial(checks) else "sound"
    return worst.label


def _summary(checks: Results, grades: Mapping[str, str]) -> str:
    unsound = dict.fromkeys(
        check.capability for check in checks if check.status in (Status.FAILED, Status.WAIVED)
    )
    exceptions = ", ".join(f"{name} ({grades[name]})" for name in unsound)
    sound = sum(grade in ("sound", _PARTLY) for grade in grades.values())
    if unsound and sound <= len(unsound):
        return f"Unsound: {exceptions}."
    if unsound:
        lead = "Sound as far as it was checked" if _is_partial(checks) else "Sound"
        return f"{lead}, except with {exceptions}."
    if not sound:
        return f"Not checked: {'; '.join(sorted({each.reason for each in checks if each.reason}))}"
    partial = any(check.status is Status.NOT_RUN for check in checks)
    return "Sound, as far as it was checked." if partial else "Sound."


def _detail_tables(checks: Results) -> list[Table]:
    figures: list[list[str]] = [
        [check.id, figure.name, f"{figure.value:g} {figure.unit}".strip()]
        for check in checks
        for figure in check.figures
    ]
    waivers = [[check.id, check.reason] for check in checks if check.status is Status.WAIVED]
    notes = [
        [check.id, finding.summary]
        for check in checks
        for finding in check.findings
        if finding.severity is Severity.NOTE
    ]
    by_reason = defaultdict(list)
    for check in checks:
        if check.reason and check.status is not Status.WAIVED:
            by_reason[check.status.label, check.reason].append(check.id)
    reasons = [[*why, _some(check_ids)] for why, check_ids in by_reason.items()]
    return [
        Table("Figures", ["check", "figure", "value"], figures),
        Table("Waivers", ["check", "reason"], waivers),
        Table("Notes", ["check", "note"], notes),
        Table("Checks without a finding", ["status", "reason", "checks"], reasons),
    ]


def _some(check_ids: Sequence[str], most: int = 4) -> str:
    others = f" and {len(check_ids) - most} more" if len(check_ids) > most else ""
    return ", ".join(check_ids[:most]) + others


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
