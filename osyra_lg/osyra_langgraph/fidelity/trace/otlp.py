"""Hands spans to an OpenTelemetry exporter, directly: a sampler or a queue could drop some."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler

from osyra_langgraph.errors import ConfigurationError, ExportError
from osyra_langgraph.fidelity.trace import destination
from osyra_langgraph.fidelity.trace.spans import Span
from osyra_langgraph.redaction import redact

try:
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import Event, ReadableSpan
    from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
    from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
    from opentelemetry.sdk.util.instrumentation import InstrumentationScope
    from opentelemetry.trace import SpanContext, Status, StatusCode, TraceFlags
except ImportError:
    raise ConfigurationError("Sending traces needs the `otel` extra of osyra-langgraph.") from None

# A character takes up to four bytes, and collectors take 4 MB a request.
_BATCH_CHARACTERS = 700_000
_SCOPE = InstrumentationScope("osyra_langgraph")


@contextmanager
def configured_exporter() -> Iterator[SpanExporter]:
    from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

    if not destination.endpoint():
        raise ConfigurationError("No OTLP endpoint: set OTEL_EXPORTER_OTLP_ENDPOINT.")
    protocol = destination.protocol()
    transport = over_grpc if protocol == destination.GRPC else over_http
    try:
        exporter = transport.OTLPSpanExporter()
    except Exception as error:
        cause = redact(str(error))
        raise ConfigurationError(f"An OTEL_EXPORTER_OTLP variable is unusable: {cause}") from None
    try:
        yield exporter
    except ExportError as error:
        hint = f"The protocol was {protocol}; OTEL_EXPORTER_OTLP_PROTOCOL chooses it."
        raise ExportError(f"{error} {hint}") from None
    finally:
        exporter.shutdown()


def send(root: Span, exporter: SpanExporter) -> str:
    """Gives the id of the new trace."""
    trace_id = RandomIdGenerator().generate_trace_id()
    batch: list[ReadableSpan] = []
    size = 0
    for span, converted in _converted(root, trace_id):
        weight = len(repr((span.name, span.attributes, span.events, span.error)))
        if batch and size + weight > _BATCH_CHARACTERS:
            _export(batch, exporter)
            batch, size = [], 0
        batch.append(converted)
        size += weight
    _export(batch, exporter)
    return f"{trace_id:032x}"


def _converted(root: Span, trace_id: int) -> Iterator[tuple[Span, ReadableSpan]]:
    ids, sampled = RandomIdGenerator(), TraceFlags(TraceFlags.SAMPLED)
    resource = Resource.create({"service.name": "langgraph"}).merge(OTELResourceDetector().detect())
    contexts: dict[Span, SpanContext] = {}
    for span, parents in root.walk():
        contexts[span] = SpanContext(trace_id, ids.generate_span_id(), False, sampled)
        converted = ReadableSpan(
            span.name,
            contexts[span],
            contexts[parents[-1]] if parents else None,
            resource,
            span.attributes,
            [Event(event.name, event.attributes, span.end) for event in span.events],
            status=Status(StatusCode.ERROR, span.error) if span.error else Status(),
            start_time=span.start,
            end_time=span.end,
            instrumentation_scope=_SCOPE,
        )
        yield span, converted


def _export(batch: list[ReadableSpan], exporter: SpanExporter) -> None:
    # An exporter gives the cause of a failure only to its log.
    logger, log = logging.getLogger("opentelemetry"), BufferingHandler(1000)
    logger.addHandler(log)
    try:
        result = exporter.export(batch)
    finally:
        logger.removeHandler(log)
    if result is not SpanExportResult.SUCCESS:
        cause = log.buffer[0].getMessage() if log.buffer else "the exporter gave no cause"
        raise ExportError(f"The spans were not accepted: {redact(cause).rstrip('.')}.")
