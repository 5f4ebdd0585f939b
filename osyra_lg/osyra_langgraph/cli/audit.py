"""`osyra audit langgraph`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from osyra_langgraph.cli import options
from osyra_langgraph.cli.output import counted, say, say_json, warn
from osyra_langgraph.errors import ConfigurationError, SourceError

if TYPE_CHECKING:
    from osyra_langgraph.fidelity.audit import Finding, Kind


def audit(
    url: options.SourceUrl = None,
    kind: options.SourceType = "auto",
    source_schema: options.SourceSchema = None,
    saver: options.SourceSaver = None,
    threads: options.Threads = None,
    all_threads: options.AllThreads = False,
    schema: Annotated[
        str | None, typer.Option(metavar="SPEC", help="The state class: module:State.")
    ] = None,
    max_state_bytes: Annotated[
        int, typer.Option(min=1, help="For the custom fields together, and for one message.")
    ] = 500_000,
    forks: Annotated[
        bool, typer.Option(help="With --no-forks, every abandoned branch is a lost turn.")
    ] = True,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND[:FIELD]", help="Findings to leave out; may be repeated."),
    ] = None,
    messages_key: options.MessagesKey = "messages",
    reducers: options.Reducers = None,
    as_json: options.AsJson = False,
) -> None:
    """Find failures that LangGraph lets pass. The store is only read; findings give status 1."""
    from osyra_langgraph.backfill.source import Source, choose_threads
    from osyra_langgraph.backfill.stores.codec import codec_for
    from osyra_langgraph.fidelity.audit import AuditOptions, audit_thread
    from osyra_langgraph.fidelity.audit.schema import load_schema
    from osyra_langgraph.mapping.options import MappingOptions

    named, ignored = options.named_threads(threads, all_threads), _parse_ignored(ignore or [])
    source = Source.parse(url, kind, source_schema, saver)
    mapping = MappingOptions(
        "audit", messages_key=messages_key, reducers=options.load_reducers(reducers)
    )
    fields = load_schema(schema, Path.cwd()) if schema is not None else None
    settings = AuditOptions(mapping, fields, max_state_bytes, forks)
    totals: Counter[Kind] = Counter()
    with source.open(codec_for(mapping)) as store:
        if not (chosen := choose_threads(store, named)):
            raise SourceError(f"{store.location} has no thread to audit.")
        for thread_id in chosen:
            for finding in audit_thread(store, thread_id, settings):
                if ignored.isdisjoint([(finding.kind, ""), (finding.kind, finding.field)]):
                    totals[finding.kind] += 1
                    _say_finding(thread_id, finding, as_json)
    _say_summary(len(chosen), totals, as_json)
    raise typer.Exit(1 if totals else 0)


def _parse_ignored(rules: list[str]) -> set[tuple[str, str]]:
    from osyra_langgraph.fidelity.audit import Kind

    ignored = set()
    for rule in rules:
        kind, _, field = (part.strip() for part in rule.partition(":"))
        if kind not in list(Kind):
            raise ConfigurationError(f"--ignore takes one of {', '.join(Kind)}; not {kind!r}.")
        ignored.add((kind, field))
    return ignored


def _say_finding(thread_id: str, finding: "Finding", as_json: bool) -> None:
    if as_json:
        say_json(finding.as_json(thread_id))
        return
    place = f"thread {thread_id}"
    if link := finding.link:
        place += f", checkpoint {link.id}{f' in {link.ns}' if link.ns else ''}"
    again = f" (and at {counted(finding.repeats, 'later checkpoint')})" if finding.repeats else ""
    say(f"{finding.kind}: {place}: {finding.detail}{again}")


def _say_summary(threads: int, totals: "Counter[Kind]", as_json: bool) -> None:
    from osyra_langgraph.fidelity.audit.findings import ADVICE

    verdict = f"Audited {counted(threads, 'thread')}: {counted(totals.total(), 'finding')}."
    if as_json:
        warn(verdict)
        return
    if totals:
        say()
    say(verdict)
    for kind, count in totals.most_common():
        say(f"  {count:,} {kind}: {ADVICE[kind]}")
