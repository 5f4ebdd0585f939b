"""`osyra trace langgraph`."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated

import typer

from osyra_langgraph.cli import options
from osyra_langgraph.cli.output import counted, say, say_json
from osyra_langgraph.errors import ConfigurationError

if TYPE_CHECKING:
    from osyra_langgraph.fidelity.trace import Span


def trace(
    url: options.SourceUrl = None,
    kind: options.SourceType = "auto",
    source_schema: options.SourceSchema = None,
    saver: options.SourceSaver = None,
    threads: Annotated[
        list[str] | None,
        typer.Option("--threads", "--thread", metavar="IDS", help="Ids, with commas between."),
    ] = None,
    all_threads: options.AllThreads = False,
    include_text: Annotated[
        bool, typer.Option("--include-text", help="Add message text and tool arguments.")
    ] = False,
    messages_key: options.MessagesKey = "messages",
    reducers: options.Reducers = None,
    as_json: options.AsJson = False,
) -> None:
    """Send threads as traces to OTEL_EXPORTER_OTLP_ENDPOINT; without it, print a waterfall."""
    from osyra_langgraph.backfill.source import Source, choose_threads
    from osyra_langgraph.backfill.stores.codec import codec_for
    from osyra_langgraph.fidelity.trace import destination, spans_of
    from osyra_langgraph.mapping.options import MappingOptions

    named = options.named_threads(threads, all_threads)
    if named is None and not all_threads:
        raise ConfigurationError("Name a thread with --threads, or give --all-threads.")
    source, reducing = (
        Source.parse(url, kind, source_schema, saver),
        options.load_reducers(reducers),
    )
    mapping = MappingOptions(
        "trace", include_custom_state=False, messages_key=messages_key, reducers=reducing
    )
    with ExitStack() as stack:
        store = stack.enter_context(source.open(codec_for(mapping)))
        exporter = None
        if destination.endpoint():
            from osyra_langgraph.fidelity.trace import otlp

            exporter = stack.enter_context(otlp.configured_exporter())
        for thread_id in choose_threads(store, named):
            root = spans_of(store, thread_id, mapping, include_text)
            _say_trace(root, otlp.send(root, exporter) if exporter else None, as_json)


def _say_trace(root: "Span", trace_id: str | None, as_json: bool) -> None:
    from osyra_langgraph.fidelity.trace.spans import waterfall

    numbers = {span: number for number, (span, _) in enumerate(root.walk())}
    if as_json:
        for span, parents in root.walk():
            parent = numbers[parents[-1]] if parents else None
            place = {"trace_id": trace_id, "span": numbers[span], "parent": parent}
            say_json(place | span.as_json())
    elif trace_id:
        say(f"Sent {root.name} as trace {trace_id}, with {counted(len(numbers), 'span')}.")
    else:
        for line in (*waterfall(root), ""):
            say(line)
