"""Render a report. Text is escaped on its way into each format, never before."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from osyra_langgraph.fidelity.report.model import Report

_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~#!$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)")


class _Markdown(str):
    """Text that is already Markdown."""


def write_report(report: Report, folder: Path) -> None:
    """Write `report.json`, `report.md` and `report.html` into the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    documents = {
        "report.json": _json(report),
        "report.md": _render("report.md.jinja", report, finalize=_markdown_text),
        "report.html": _render("report.html.jinja", report),
    }
    for name, document in documents.items():
        (folder / name).write_text(document, encoding="utf-8", errors="backslashreplace")


def remove_report(folder: Path) -> None:
    """Call it as a run starts: one that ends early must not leave an earlier verdict standing."""
    for suffix in ("json", "md", "html"):
        with suppress(FileNotFoundError, NotADirectoryError):
            (folder / f"report.{suffix}").unlink()


def _json(report: Report) -> str:
    fields = {"verdict": report.verdict, "counts": report.counts, **asdict(report)}
    return json.dumps(fields, indent=2) + "\n"


def _render(template: str, report: Report, finalize: Callable[[Any], str] | None = None) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=jinja2.select_autoescape(["html.jinja"]),
        finalize=finalize,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["fenced"] = _fenced
    return environment.get_template(template).render(report=report)


def _markdown_text(value: Any) -> str:
    if isinstance(value, _Markdown):
        return value
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(str(value).split()))


def _fenced(text: str) -> _Markdown:
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return _Markdown(f"{fence}text\n{text}\n{fence}")
