import json
import subprocess
import sys
from dataclasses import asdict
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from osyra_langgraph.fidelity.report import (
    CheckResult,
    Figure,
    Finding,
    Report,
    Section,
    Severity,
    Status,
    Table,
    write_report,
)
from osyra_langgraph.redaction import redact

MARKUP = '"><script>alert(1)</script> | *a* _b_ [c](d) ```'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def report_saying(text):
    finding = Finding(Severity.CORRUPTION, text, text, text, text, text, f"```\n{text}", text)
    check = CheckResult(text, text, text, Status.FAILED, text, [finding], [Figure(text, 1.5, "ms")])
    section = Section(text, text, {text: text}, [Table(text, [text], [[text]])], [check])
    return Report(text, False, text, {"seed": 7}, {"python": text}, [section])


@pytest.mark.parametrize(
    ("name", "to_html"), [("report.html", str), ("report.md", MarkdownIt().enable("table").render)]
)
def test_text_stays_text(tmp_path, name, to_html):
    pages = []
    for text in ("harmless", MARKUP):
        write_report(report_saying(text), tmp_path)
        pages.append(Page(to_html((tmp_path / name).read_text())))
    plain, marked_up = pages
    assert "table" in plain.tags
    assert marked_up.tags == plain.tags
    assert marked_up.text == plain.text.replace("harmless", MARKUP)


def test_the_page_loads_nothing(tmp_path):
    write_report(report_saying("text"), tmp_path)
    html = (tmp_path / "report.html").read_text()
    assert not {"script", "link", "img", "iframe"} & set(Page(html).tags)
    assert "url(" not in html


def test_json_holds_the_verdict_the_counts_and_every_result(tmp_path):
    report = report_saying("text")
    write_report(report, tmp_path)
    written = json.loads((tmp_path / "report.json").read_text())
    assert (written["verdict"], written["facts"]) == ("FAIL", {"seed": 7})
    assert (written["counts"]["failed"], written["counts"]["not_run"]) == (1, 0)
    restored = CheckResult.from_json(written["sections"][0]["checks"][0])
    assert asdict(restored) == asdict(report.sections[0].checks[0])


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("postgresql://ada:p@ss/word@db/app", "postgresql://ada:***@db/app"),
        ("redis://:hunter2@db", "redis://:***@db"),
        ("host=db password='two words' port=1", "host=db password=*** port=1"),
        ("{'password': 'hunter2'}", "{'password': ***}"),
        ("db?password=hunter2&x=1", "db?password=***&x=1"),
        ("denied for from-the-environment", "denied for ***"),
        ("\x1b[2J\ud800", "\\x1b[2J\\ud800"),
        ("http://db:5432/app\nnext line", "http://db:5432/app\nnext line"),
    ],
)
def test_redaction(monkeypatch, text, shown):
    monkeypatch.setenv("SOME_URL", "mysql://ada:from-the-environment@db")
    assert redact(text) == shown


def test_reports_do_not_need_pytest():
    code = "import sys, osyra_langgraph.fidelity.report; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pytest", "osyra_conformance"} & set(modules)
