import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
import pytest
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command, Overwrite, interrupt
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as otlp_grpc
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import recorded_stores
from cli.in_process import invoke
from fidelity.small_graphs import THREAD, ask_for_weather, chain, fail, reply, sqlite_saver, turn
from osyra_langgraph.errors import ConfigurationError
from osyra_langgraph.fidelity.trace import destination, export_trace, trace_thread


@pytest.fixture(autouse=True)
def _no_collector_from_outside(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


class Receiver(otlp_grpc.TraceServiceServicer):
    def __init__(self):
        self.requests = []
        self.refuses = False

    def Export(self, request, context):
        if self.refuses:
            context.abort(grpc.StatusCode.PERMISSION_DENIED, "no")
        self.requests.append(request)
        return otlp.ExportTraceServiceResponse()

    def http_handler(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                accepted = self.path == "/v1/traces" and not receiver.refuses
                if accepted:
                    receiver.requests.append(otlp.ExportTraceServiceRequest.FromString(body))
                self.send_response(200 if accepted else 403)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        return Handler

    @property
    def spans(self):
        groups = (group for request in self.requests for group in request.resource_spans)
        return [span for group in groups for scope in group.scope_spans for span in scope.spans]


@pytest.fixture(params=["grpc", "http/protobuf"])
def receiver(request, monkeypatch):
    receiver = Receiver()
    if request.param == "grpc":
        server = grpc.server(ThreadPoolExecutor(1))
        otlp_grpc.add_TraceServiceServicer_to_server(receiver, server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        request.addfinalizer(lambda: server.stop(None).wait())
    else:
        server = HTTPServer(("127.0.0.1", 0), receiver.http_handler())
        port = server.server_port
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        request.addfinalizer(server.server_close)
        request.addfinalizer(server.shutdown)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", request.param)
    return receiver


@pytest.fixture
def saver(tmp_path):
    with sqlite_saver(tmp_path / "store.db") as opened:
        yield opened


@pytest.fixture
def trace(tmp_path):
    source = ("--source-saver-url", tmp_path / "store.db")
    return lambda *flags, **env: invoke("trace", "langgraph", *source, *flags, env=env)


@pytest.fixture
def agent(saver):
    """Calls a tool that reports an error, and then a subgraph that raises."""
    result = ToolMessage("secret result", tool_call_id="call_1", status="error")
    helper = chain(None, think=reply, act=fail)
    graph = chain(saver, bot=ask_for_weather, tools=lambda _: {"messages": [result]}, help=helper)
    with suppress(ValueError):
        turn(graph, "secret question")
    return graph


def paths(root):
    return ["/".join(s.name for s in (*above[1:], span)) for span, above in root.walk() if above]


def test_a_receiver_gets_steps_subgraphs_tools_and_errors(agent, receiver, trace):
    result = trace("--thread", "t", OTEL_SERVICE_NAME="support")
    assert result.status == 0
    by_id = {span.span_id: span for span in receiver.spans}
    by_name = {span.name: span for span in receiver.spans}
    (trace_id,) = {span.trace_id.hex() for span in receiver.spans}
    assert trace_id in result.out

    def path(span):
        above = by_id.get(span.parent_span_id)
        return f"{path(above)}/{span.name}" if above else span.name

    assert path(by_name["think"]) == "thread t/help/subgraph help/think"
    assert path(by_name["execute_tool weather"]) == "thread t/tools/execute_tool weather"
    failed = {span.name for span in receiver.spans if span.status.code == 2}
    assert failed == {"execute_tool weather", "help", "act"}
    assert "ValueError('boom" in by_name["act"].status.message
    assert [event.name for event in by_name["bot"].events] == ["tool_call"]
    stored = [datetime.fromisoformat(s.created_at) for s in agent.get_state_history(THREAD)][::-1]
    sent = (by_name["bot"].start_time_unix_nano, by_name["bot"].end_time_unix_nano)
    assert [time // 1000 for time in sent] == [round(at.timestamp() * 1e6) for at in stored[1:3]]
    assert "support" in str(receiver.requests[0].resource_spans[0].resource)


def test_text_is_sent_only_when_asked_and_passwords_never(agent, receiver, trace):
    texts = ("secret question", "secret result", "Oslo")
    trace("--threads", "t")
    assert not any(text in str(receiver.requests) for text in texts)
    trace("--threads", "t", "--include-text")
    assert all(text in str(receiver.requests) for text in texts)
    assert "hunter2" not in str(receiver.requests)


def test_a_long_thread_loses_no_span(saver, receiver, trace):
    results = [ToolMessage("\u20ac" * 1500, tool_call_id=str(number)) for number in range(120)]
    graph = chain(saver, tools=lambda _: {"messages": results})
    for number in range(20):
        results = [
            result.model_copy(update={"id": f"{number}-{result.tool_call_id}"})
            for result in results
        ]
        graph.invoke({"messages": Overwrite([])}, THREAD)
    assert trace("--thread", "t", "--include-text", OTEL_TRACES_SAMPLER="always_off").status == 0
    assert len({span.span_id for span in receiver.spans}) == 1 + 20 * (3 + 120)
    assert sum(request.ByteSize() for request in receiver.requests) > 8 << 20


def test_a_refused_export_fails_with_its_cause(agent, receiver, trace):
    receiver.refuses = True
    result = trace("--thread", "t")
    assert (result.status, result.out, result.err.count("\n")) == (1, "", 1)
    assert "403" in result.err or "PERMISSION_DENIED" in result.err


def test_the_function_exports_from_a_saver(receiver):
    saver = InMemorySaver()
    turn(chain(saver, bot=reply))
    trace_id = export_trace(saver, "t")
    assert {span.trace_id.hex() for span in receiver.spans} == {trace_id}
    own = InMemorySpanExporter()
    export_trace(saver, "t", own)
    names = ["thread t", "input", "__start__", "bot"]
    assert [span.name for span in own.get_finished_spans()] == names
    assert [span.name for span in receiver.spans] == names


def test_without_an_endpoint_there_is_a_waterfall_and_no_exporter(agent, saver, osyra, tmp_path):
    arguments = ("trace", "langgraph", "--source-saver-url", "store.db", "--thread", "t")
    result = osyra(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert result.returncode == 0
    assert "opentelemetry" not in result.stderr
    assert "    act  ERROR: ValueError('boom" in result.stdout
    assert "- calls weather\n" in result.stdout
    assert "secret" not in result.stdout
    with pytest.raises(ConfigurationError, match="OTEL_EXPORTER_OTLP_ENDPOINT"):
        export_trace(saver, "t")


def test_json_and_usage(agent, trace):
    root, first, *_ = trace("--all-threads", "--json").json
    assert (root["parent"], first["parent"], first["name"]) == (None, root["span"], "input")
    assert trace().status == 2
    assert trace("--thread", "nobody").status == 1


def test_an_interrupt_is_shown_and_is_no_error(saver):
    graph = chain(saver, approve=lambda _: {"topic": interrupt("ok?")})
    turn(graph)
    waiting = trace_thread(saver, "t").children[-1]
    graph.invoke(Command(resume="yes"), THREAD)
    done = trace_thread(saver, "t").children[-1]
    for span, last in ((waiting, "unfinished"), (done, "resumed")):
        assert (span.name, span.error) == ("approve", None)
        assert [event.name for event in span.events] == ["interrupt", last]


def test_an_unreadable_checkpoint_is_an_error_span(saver, tmp_path):
    turn(chain(saver, bot=reply))
    saver.conn.execute("UPDATE checkpoints SET type = 'pickle' WHERE parent_checkpoint_id IS NULL")
    steps = trace_thread(tmp_path / "store.db", "t").children
    assert [bool(step.error) for step in steps] == [True, False, False]


@pytest.mark.parametrize("version", recorded_stores.VERSIONS)
@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_every_recorded_store(version, kind, request, tmp_path):
    if kind == "sqlite":
        source = recorded_stores.unpack_sqlite(version, tmp_path)
    else:
        source = recorded_stores.restore_postgres(version, request.getfixturevalue("postgres_url"))
    expected = recorded_stores.expected(version, kind == "postgres")["threads"]
    roots = {thread: trace_thread(source, thread) for thread in expected}
    for thread, root in roots.items():
        steps = [span for span, _ in root.walk() if "langgraph.step" in span.attributes]
        namespaces = expected[thread]["namespaces"].values()
        assert len(steps) == sum(len(namespace["checkpoints"]) for namespace in namespaces)
        unfinished = [s for s, _ in root.walk() if s.events and s.events[-1].name == "unfinished"]
        assert bool(unfinished) == (thread == "pending"), thread
        assert not any(span.name.startswith("step") for span in steps if thread != "delta_exit")
    react = [path.replace(" x2", "") for path in paths(roots["tools"])[2:]]
    assert react == ["agent", "tools", *["tools/execute_tool weather"] * 2, "agent"]
    assert paths(roots["subgraph"]).count("shared/subgraph shared/inner") == 2
    assert paths(roots["send"])[-1] in ("work", "work x4")


def test_an_async_saver_is_read_from_a_thread():
    async def traced():
        async with AsyncSqliteSaver.from_conn_string(":memory:") as saver:
            await chain(saver, bot=reply).ainvoke({"messages": "hi"}, THREAD)
            return await asyncio.to_thread(trace_thread, saver, "t")

    assert paths(asyncio.run(traced())) == ["input", "__start__", "bot"]


@pytest.mark.parametrize(
    ("endpoint", "protocol"),
    [
        ("http://collector.invalid:4317/", "grpc"),
        ("collector.invalid:9000", "grpc"),
        ("https://collector.invalid/v1/traces", "http/protobuf"),
    ],
)
def test_an_unnamed_protocol_follows_the_address(monkeypatch, endpoint, protocol):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://other.invalid:4317")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", endpoint)
    assert destination.protocol() == protocol
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/json")
    with pytest.raises(ConfigurationError, match="grpc or http/protobuf"):
        destination.protocol()


def test_a_tool_in_a_subgraph_has_one_span(saver):
    def tools(_):
        return {"messages": [ToolMessage("sunny", tool_call_id="call_1")]}

    inner = chain(None, bot=ask_for_weather, tools=tools)
    turn(chain(saver, outer=chain(None, inner=inner)))
    spans = [path for path in paths(trace_thread(saver, "t")) if "execute_tool" in path]
    assert spans == ["outer/subgraph outer/inner/subgraph inner/tools/execute_tool weather"]
