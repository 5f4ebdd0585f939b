"""One result model, written as JSON, Markdown and a self-contained HTML page."""

from osyra_langgraph.fidelity.report.model import (
    CheckResult,
    Figure,
    Finding,
    Report,
    Section,
    Severity,
    Status,
    Table,
)
from osyra_langgraph.fidelity.report.writers import remove_report, write_report

__all__ = [
    "CheckResult",
    "Figure",
    "Finding",
    "Report",
    "Section",
    "Severity",
    "Status",
    "Table",
    "remove_report",
    "write_report",
]
