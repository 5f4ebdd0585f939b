"""The verdict of a verification, and its report."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

from osyra_langgraph.backfill.stores.base import Link
from osyra_langgraph.fidelity.report import CheckResult, Report, Section, Status, Table
from osyra_langgraph.fidelity.report.drawings import Chart, Node, Tree
from osyra_langgraph.fidelity.verification import canary, history
from osyra_langgraph.fidelity.verification.canary import Canary
from osyra_langgraph.fidelity.verification.history import History, Sample
from osyra_langgraph.fidelity.verification.results import Apart, State, ThreadResult
from osyra_langgraph.redaction import redact

_TONES = {State.MATCHES: Status.PASSED, State.DIFFERS: Status.FAILED, State.APART: Status.NOTED}
_ROWS_DRAWN = 80
_PACKAGES = ("osyra-langgraph", "langgraph", "langgraph-checkpoint")


@dataclass
class Outcome:
    """A phase that is None was not run."""

    facts: Mapping[str, str]
    sample: Sample | None = None
    history: History | None = None
    canary: Canary | None = None

    @property
    def passed(self) -> bool:
        phases = [phase.passed for phase in (self.history, self.canary) if phase]
        return bool(phases) and all(phases)

    @property
    def is_complete(self) -> bool:
        """Both phases ran, and nobody picked the threads."""
        return bool(self.canary and self.sample and self.sample.threads_in_store is not None)

    def criteria(self) -> list[CheckResult]:
        phases = (
            ("History fidelity", history.CRITERION, self.history, "No source was given."),
            ("Runtime fidelity", canary.CRITERION, self.canary, "--canary was not given."),
        )
        return [
            CheckResult(name, rule, name, _status(phase), reason=phase.summary if phase else why)
            for name, rule, phase, why in phases
        ]

    def as_json(self) -> dict[str, Any]:
        past: dict[str, Any] = {"status": _status(self.history)}
        if (totals := self.history) and self.sample:
            past |= {
                "seed": self.sample.seed,
                "threads_in_store": self.sample.threads_in_store,
                "threads": totals.threads,
                "checkpoints": totals.checkpoints,
                "matching": totals.matching,
                "percent": totals.percent,
                "claims": totals.claims,
                "mismatches": totals.mismatches,
                "apart": {kind.name.lower(): totals.apart[kind] for kind in Apart},
                "objections": totals.objections,
            }
        runtime: dict[str, Any] = {"status": _status(self.canary)}
        if steps := self.canary:
            runtime |= {
                "thread_id": steps.thread_id,
                "steps": len(steps.latencies),
                "on_time": steps.on_time,
                "latencies_ms": _milliseconds(steps),
                "last_error": steps.last_error,
            }
        verdict = "PASS" if self.passed else "FAIL"
        return {"verdict": verdict, "passed": self.passed, "history": past, "runtime": runtime}

    def report(self) -> Report:
        criteria = self.criteria()
        rows = [[each.id, each.title, each.status.label, redact(each.reason)] for each in criteria]
        table = Table("Acceptance", ["phase", "criterion", "status", "result"], rows)
        sections = [Section("Criteria", tables=[table], checks=criteria)]
        if self.canary:
            sections.append(_runtime_section(self.canary))
        if self.history and self.sample:
            sections += _history_sections(self.history, self.sample)
        return Report(
            title="LangGraph migration fidelity",
            passed=self.passed,
            summary=" ".join(f"{each.id}: {each.status.label}." for each in criteria),
            facts={**self.facts, "Finished": datetime.now(UTC).isoformat(timespec="seconds")},
            versions={package: metadata.version(package) for package in _PACKAGES},
            sections=sections,
            needs_approval=True,
            complete=self.is_complete,
        )


def _status(phase: History | Canary | None) -> Status:
    return Status.NOT_RUN if phase is None else Status.PASSED if phase.passed else Status.FAILED


def _milliseconds(steps: Canary) -> list[float | None]:
    return [None if each is None else round(each * 1000, 1) for each in steps.latencies]


def _runtime_section(steps: Canary) -> Section:
    limit = canary.LIMIT_SECONDS * 1000
    chart = Chart(
        "From the end of each step until OME listed it", "ms", _milliseconds(steps), limit
    )
    facts = {"Canary thread": steps.thread_id}
    return Section("Runtime fidelity", redact(steps.summary), facts, charts=[chart])


def _history_sections(totals: History, sample: Sample) -> list[Section]:
    facts = {
        "Source": sample.source,
        "Threads sampled": str(sample),
        "Claims expected": f"{totals.claims:,}",
        "Threads with a mismatch": f"{totals.failing_threads:,}",
    }
    tables = [
        Table("Mismatches", ["kind", "count"], [[*row] for row in totals.mismatches.items()]),
        Table("Counted apart", ["kind", "count"], [[kind, totals.apart[kind]] for kind in Apart]),
    ]
    summary = totals.summary
    if totals.failing_threads > len(totals.details):
        summary += f" The first {len(totals.details)} threads that differ follow; --json gives all."
    return [
        Section("History fidelity", summary, facts, [table for table in tables if table.rows]),
        *(_thread_section(*detail) for detail in totals.details),
        Section("Sample", ", ".join(map(redact, sample.thread_ids)) or "It is empty."),
    ]


def _thread_section(result: ThreadResult, mismatches: int) -> Section:
    rows = [
        [redact(text) for text in (m.kind, m.where, m.expected, m.found, m.likely_cause)]
        for m in result.mismatches
    ]
    title = "Mismatches" + (f": {len(rows)} of {mismatches:,}" if mismatches > len(rows) else "")
    return Section(
        f"Thread {redact(result.thread_id)}",
        f"{result.matching:,} of {result.checkpoints:,} checkpoints have an exact claim count.",
        tables=[Table(title, ["kind", "where", "expected", "found", "likely cause"], rows)],
        trees=[checkpoint_tree(result.states)] if result.states else [],
    )


def checkpoint_tree(states: Mapping[Link, State]) -> Tree:
    """Alike checkpoints in a straight line share a node, and sound subgraphs are left out."""
    shown = {"", *(link.ns for link, state in states.items() if state is State.DIFFERS)}
    children = Counter((link.ns, link.parent_id) for link in states)
    runs: list[tuple[list[Link], int | None]] = []
    run_of: dict[tuple[str, str | None], int] = {}
    for link in (link for link in states if link.ns in shown):
        above = run_of.get(parent := (link.ns, link.parent_id))
        if (
            above is not None
            and children[parent] == 1
            and states[runs[above][0][0]] is states[link]
        ):
            runs[above][0].append(link)
            run_of[link[:2]] = above
        else:
            run_of[link[:2]] = len(runs)
            runs.append(([link], above))
    nodes = [_node(links, above, states[links[0]]) for links, above in runs[:_ROWS_DRAWN]]
    cut = f" (the first {_ROWS_DRAWN} of {len(runs):,} rows)" if len(runs) > _ROWS_DRAWN else ""
    return Tree(f"Checkpoints, oldest first{cut}", nodes)


def _node(links: list[Link], parent: int | None, state: State) -> Node:
    more = f" and {len(links) - 1:,} more" if len(links) > 1 else ""
    where = f" in {links[0].ns}" if links[0].ns else ""
    return Node(redact(f"{state}: {links[0].id}{more}{where}"), _TONES[state], parent)
