"""A stored thread as a trace: a span for each step, with the times that its checkpoints hold."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from osyra_langgraph.backfill.source import Source, choose_threads
from osyra_langgraph.backfill.stores.base import Store
from osyra_langgraph.fidelity.trace.spans import Span
from osyra_langgraph.fidelity.trace.steps import spans_of
from osyra_langgraph.mapping.options import MappingOptions

if TYPE_CHECKING:
    from opentelemetry.sdk.trace.export import SpanExporter

__all__ = ["Span", "export_trace", "spans_of", "trace_thread"]


def trace_thread(
    source: Any, thread_id: object, *, include_text: bool = False, messages_key: str = "messages"
) -> Span:
    """The thread's root span. `source` is a saver, a SQLite path or a PostgreSQL URL."""
    options = MappingOptions("trace", include_custom_state=False, messages_key=messages_key)
    with _opened(source) as store:
        (name,) = choose_threads(store, [str(thread_id)])
        return spans_of(store, name, options, include_text)


def export_trace(
    source: Any,
    thread_id: object,
    exporter: "SpanExporter | None" = None,
    *,
    include_text: bool = False,
    messages_key: str = "messages",
) -> str:
    """Send the thread to `exporter`, or to where OTEL_EXPORTER_OTLP_* say. Gives the trace id."""
    from osyra_langgraph.fidelity.trace.otlp import configured_exporter, send

    root = trace_thread(source, thread_id, include_text=include_text, messages_key=messages_key)
    if exporter:
        return send(root, exporter)
    with configured_exporter() as configured:
        return send(root, configured)


@contextmanager
def _opened(source: Any) -> Iterator[Store]:
    from osyra_langgraph.backfill.stores.saver import SaverStore

    is_address = isinstance(source, str | Path)
    with Source.parse(str(source)).open() if is_address else SaverStore(source) as store:
        yield store
