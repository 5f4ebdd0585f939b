"""What a report says, whatever its format. All text in it is plain text."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

from osyra_langgraph.fidelity.report.drawings import Chart, Tree


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    WAIVED = "waived"
    NOT_RUN = "not_run"
    NOT_APPLICABLE = "not_applicable"
    NOTED = "noted"  # It only describes behaviour, so it is no evidence either way.

    @property
    def label(self) -> str:
        return self.replace("_", " ")


class Severity(StrEnum):
    CORRUPTION = "corruption"  # Silently wrong or lost.
    REFUSAL = "refusal"  # An error or a hang on valid use.
    NOTE = "note"  # Never a failure.


@dataclass(frozen=True)
class Finding:
    severity: Severity
    summary: str
    expected: str = ""
    actual: str = ""
    impact: str = ""
    cause: str = ""
    reproduction: str = ""
    rerun: str = ""

    def details(self) -> dict[str, str]:
        """The parts that it has, labelled and in reading order."""
        parts = {
            "Expected": self.expected,
            "Actual": self.actual,
            "Impact": self.impact,
            "Likely cause": self.cause,
            "Reproduction": self.reproduction,
            "Rerun": self.rerun,
        }
        return {label: text for label, text in parts.items() if text}


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str = ""


@dataclass(frozen=True)
class CheckResult:
    id: str
    title: str
    capability: str
    status: Status
    reason: str = ""  # Why it was waived, not run or not applicable.
    findings: Sequence[Finding] = ()
    figures: Sequence[Figure] = ()

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        findings = [
            Finding(**finding | {"severity": Severity(finding["severity"])})
            for finding in fields["findings"]
        ]
        figures = [Figure(**figure) for figure in fields["figures"]]
        parsed = {"status": Status(fields["status"]), "findings": findings, "figures": figures}
        return cls(**{**fields, **parsed})


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | int | float]]


@dataclass(frozen=True)
class Section:
    """One subject of a report, such as a saver. Parts left empty are not shown."""

    title: str
    summary: str = ""
    facts: Mapping[str, str] = field(default_factory=dict)
    tables: Sequence[Table] = ()  # The first is the overview, shown before any findings.
    checks: Sequence[CheckResult] = ()
    trees: Sequence[Tree] = ()
    charts: Sequence[Chart] = ()


@dataclass(frozen=True)
class Report:
    title: str
    passed: bool
    summary: str
    facts: Mapping[str, str | int] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)
    sections: Sequence[Section] = ()
    needs_approval: bool = False  # It ends with lines for an approver to fill in.
    complete: bool = True  # No check was left out by choice, or because the run ended early.

    @property
    def verdict(self) -> str:
        return "PASS" if self.passed else "FAIL"

    @property
    def headline(self) -> str:
        return "PASS (partial)" if self.passed and not self.complete else self.verdict

    @property
    def counts(self) -> dict[Status, int]:
        return count_statuses(check for section in self.sections for check in section.checks)


def count_statuses(checks: Iterable[CheckResult]) -> dict[Status, int]:
    seen = Counter(check.status for check in checks)
    return {status: seen[status] for status in Status}
