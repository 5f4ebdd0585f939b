import dataclasses
import datetime
import enum
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Annotated, Literal, NotRequired, TypedDict

import ormsgpack
import pytest
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langgraph.channels import EphemeralValue, Topic, UntrackedValue
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import MessagesState
from langgraph.graph.message import REMOVE_ALL_MESSAGES, _messages_delta_reducer
from langgraph.types import Command, Overwrite, interrupt
from pydantic import BaseModel

import recorded_stores
from cli.in_process import invoke
from fidelity.small_graphs import (
    THREAD,
    Chat,
    ask_for_weather,
    chain,
    checkpoint_ids,
    fail,
    history,
    reply,
    sqlite_saver,
    turn,
)
from osyra_langgraph.fidelity.audit.schema import departure


class Ticket(TypedDict, total=False):
    job_id: str | None
    query: str | None
    history: list


class Details(BaseModel):
    title: str
    due: datetime.datetime | None = None


class Delta(TypedDict):
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]


@pytest.fixture
def saver(tmp_path):
    with sqlite_saver(tmp_path / "store.db") as opened:
        yield opened


@pytest.fixture
def postgres(postgres_url):
    with PostgresSaver.from_conn_string(postgres_url) as opened:
        opened.setup()
        yield opened


@pytest.fixture
def audit(tmp_path):
    def run(*flags, source=tmp_path / "store.db", show=("kind", "field")):
        result = invoke("audit", "langgraph", "--source-saver-url", source, "--json", *flags)
        assert result.status == (1 if result.json else 0), result.err
        return [tuple(finding[name] for name in show) for finding in result.json]

    return run


WHERE = ("kind", "checkpoint_id")


@pytest.mark.parametrize("version", recorded_stores.VERSIONS)
@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_recorded_stores_have_only_their_unanswered_calls(audit, version, kind, request, tmp_path):
    if kind == "sqlite":
        source = recorded_stores.unpack_sqlite(version, tmp_path)
    else:
        source = recorded_stores.restore_postgres(version, request.getfixturevalue("postgres_url"))
    found = audit(source=source, show=("kind", "thread_id"))
    # These scenarios go on talking after calls that get no result.
    threads = ["odd_messages"] * 6 + ["operator_add"]
    assert found == [("unanswered-tool-call", thread) for thread in threads]


def test_an_input_that_empties_an_object_wipes_it(saver, audit):
    graph = chain(saver, bot=reply)
    turn(graph, job={"job_id": "j1"})
    assert turn(graph, job={})["job"] == {}
    assert audit(show=WHERE) == [("state-wiped", checkpoint_ids(graph)[4])]


@pytest.mark.parametrize(
    ("second", "wiped"),
    [
        ({"job_id": "", "query": "new"}, ["job_id"]),
        ({"job_id": "j2", "query": "new", "history": []}, ["history"]),
        ({"job_id": None, "query": None, "history": []}, ["history", "job_id", "query"]),
        ({"job_id": None, "query": "new"}, []),
        ({"query": "new", "history": []}, []),
    ],
)
def test_a_blank_initial_state_wipes_but_a_scratch_reset_does_not(saver, audit, second, wiped):
    graph = chain(saver, Ticket, work=lambda state: {"history": [*state["history"], "worked"]})
    graph.invoke({"job_id": "j1", "query": "help", "history": []}, THREAD)
    graph.invoke(second, THREAD)
    assert sorted(audit()) == [("state-wiped", field) for field in wiped]


def test_messages_without_a_reducer_are_wiped_unless_passed_back(saver, audit):
    class Forgetful(TypedDict):
        messages: list

    graph = chain(saver, Forgetful, bot=lambda state: {"messages": [*state["messages"], "ok"]})
    graph.invoke({"messages": [*turn(graph, "one")["messages"], "two"]}, THREAD)
    assert audit() == []
    assert len(turn(graph, "three")["messages"]) == 2
    assert audit() == [("state-wiped", "messages")]


def test_a_graph_with_another_schema_wipes_what_it_lacks(saver, audit):
    turn(chain(saver, bot=reply), topic="billing")
    turn(chain(saver, MessagesState, bot=reply))
    assert "topic" not in chain(saver, bot=reply).get_state(THREAD).values
    assert audit() == [("state-wiped", "topic")]


def test_a_saver_that_hides_a_failed_read_restarts_the_thread(tmp_path, saver, audit):
    class Hiding(SqliteSaver):
        def get_tuple(self, config):
            return None

    graph = chain(saver, bot=reply)
    turn(graph)
    with sqlite_saver(tmp_path / "store.db", Hiding) as hiding:
        assert len(turn(chain(hiding, bot=reply))["messages"]) == 2
    assert audit(show=WHERE) == [("state-wiped", checkpoint_ids(graph)[3])]


def test_an_undeclared_input_key_is_dropped(saver, audit):
    graph = chain(saver, bot=reply)
    for _ in range(3):
        assert "customer" not in turn(graph, customer="c1", topic="same")
    assert audit(show=(*WHERE, "field", "repeats")) == [
        ("input-dropped", checkpoint_ids(graph)[0], "customer", 2)
    ]


def test_a_model_of_another_shape_as_input_is_dropped(saver, audit):
    chain(saver, Ticket, work=lambda _: {"query": "q"}).invoke(Details(title="x"), THREAD)
    assert audit() == [("input-dropped", "title")]


def test_a_field_changes_type_even_by_way_of_none(saver, audit):
    graph = chain(
        saver, clear=lambda _: {"topic": None}, enrich=lambda _: {"topic": Details(title="x")}
    )
    turn(graph, topic="text")
    assert audit(show=(*WHERE, "detail")) == [
        ("type-changed", checkpoint_ids(graph)[3], "'topic' changed from text to an object")
    ]


def test_a_schema_catches_a_field_that_was_always_wrong(saver, audit):
    turn(chain(saver, bot=reply), topic=7, job={"a": 1})
    assert audit() == []
    assert audit("--schema", "fidelity.small_graphs:Chat") == [("schema-mismatch", "topic")]


class Tier(enum.Enum):
    GOLD = "gold"


@dataclasses.dataclass
class Point:
    x: float


class Nested(TypedDict):
    size: NotRequired[Annotated[int, "note"]]


@pytest.mark.parametrize(
    ("annotation", "good", "bad"),
    [
        (int, 1, True),
        (float, 1, "1"),
        (str | None, None, 1),
        (Literal["a", "b"], "b", "c"),
        (Tier, "gold", "tin"),
        (list[tuple[str, int]], [["a", 1]], [["a", "b"]]),
        (dict[int, list[str]], {"1": ["a"]}, {"1": [2]}),
        (set[str], ["a"], "a"),
        (Details, {"title": "t", "due": "2024-05-24T16:00:00"}, {"title": 1}),
        (Point, {"x": 1.5}, [1.5]),
        (Nested, {"size": 1}, {"size": "1"}),
    ],
)
def test_stored_values_are_held_against_annotations(annotation, good, bad):
    assert departure(good, annotation, "field") is None
    assert departure(bad, annotation, "field").startswith("field")


@pytest.mark.parametrize("earlier_turns", [0, 1])
@pytest.mark.parametrize("meeting_point", ["read", "node"])
def test_of_two_concurrent_turns_one_is_lost(tmp_path, saver, audit, earlier_turns, meeting_point):
    both, first_is_working = threading.Barrier(2, timeout=30), threading.Event()

    class Racing(SqliteSaver):
        def get_tuple(self, config):
            found = super().get_tuple(config)
            if meeting_point == "read":
                both.wait()
            return found

    def slow(state):
        first_is_working.set()
        both.wait()
        return reply(state)

    def call(text):
        if meeting_point == "node" and text == "b":
            first_is_working.wait(30)
        with sqlite_saver(tmp_path / "store.db", Racing) as own:
            chain(own, bot=slow).invoke({"messages": [("user", text)]}, THREAD, durability="sync")

    graph = chain(saver, bot=reply)
    saver.setup()
    for _ in range(earlier_turns):
        turn(graph)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(call, "ab"))
    assert len(graph.get_state(THREAD).values["messages"]) < 2 * earlier_turns + 4
    ((kind, lost_id),) = audit(show=WHERE)
    state, kept = graph.get_state(THREAD), []
    while state.parent_config:
        kept.append(state.config["configurable"]["checkpoint_id"])
        state = graph.get_state(state.parent_config)
    assert (kind, lost_id in kept) == ("lost-turn", False)


def test_deliberate_forks_are_clean_unless_none_are_expected(saver, audit):
    graph = chain(saver, bot=reply, approve=lambda _: {"topic": interrupt("ok?")})
    turn(graph, "one")
    paused = history(graph)[-1]
    graph.invoke(Command(resume="yes"), THREAD)
    after_one = history(graph)[-1]
    turn(graph, "two")
    turn(graph, "two, edited", after_one)
    graph.invoke(None, history(graph)[1])
    graph.invoke(None, graph.update_state(paused, {"topic": "edited"}))
    graph.invoke(Command(resume="no"), paused)
    assert audit() == []
    assert {kind for kind, _ in audit("--no-forks")} == {"lost-turn"}


def test_resuming_a_branch_after_a_fork_of_it_is_clean(saver, audit):
    graph = chain(saver, bot=reply, approve=lambda _: {"topic": interrupt("ok?")})
    turn(graph)
    paused = history(graph)[-1]
    turn(graph, "instead", paused)
    graph.invoke(Command(resume="yes"), paused)
    assert audit() == []


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE checkpoints SET checkpoint = substr(checkpoint, 1, 40)",
        "UPDATE checkpoints SET type = 'pickle'",
        "UPDATE checkpoints SET metadata = '{'",
        "UPDATE writes SET value = x'c1'",
    ],
)
def test_an_unreadable_row_is_named_once(saver, audit, damage):
    graph = chain(saver, Chat if "writes" in damage else Delta, bot=reply)
    turn(graph), turn(graph)
    ids = checkpoint_ids(graph)
    saver.conn.execute(f"{damage} WHERE checkpoint_id = ?", (ids[1],))
    assert audit(show=WHERE) == [("unreadable", ids[1])]


@pytest.mark.parametrize(
    ("schema", "deleted", "orphan"), [(Chat, [3], 4), (Chat, [0, 1, 2], None), (Delta, [0, 1], 2)]
)
def test_a_missing_parent_is_a_finding_unless_pruning_explains_it(
    saver, audit, schema, deleted, orphan
):
    graph = chain(saver, schema, bot=reply)
    turn(graph), turn(graph)
    ids = checkpoint_ids(graph)
    for place in deleted:
        saver.conn.execute("DELETE FROM checkpoints WHERE checkpoint_id = ?", (ids[place],))
    assert audit(show=WHERE) == ([("missing-parent", ids[orphan])] if orphan else [])


@pytest.mark.parametrize("channel", ["messages", "job"])
def test_a_missing_blob(postgres, postgres_url, audit, channel):
    graph = chain(postgres, bot=reply)
    turn(graph, job={"a": 1})
    postgres.conn.execute("DELETE FROM checkpoint_blobs WHERE channel = %s", (channel,))
    assert audit(source=postgres_url, show=(*WHERE, "field")) == [
        ("missing-blob", checkpoint_ids(graph)[1], channel)
    ]


def test_channels_that_empty_themselves_and_pruning_are_clean(postgres, postgres_url, audit):
    class Fleeting(Chat):
        signal: Annotated[list, EphemeralValue]
        events: Annotated[list, Topic(str)]
        handle: Annotated[list, UntrackedValue]

    def emit(state):
        return {"signal": [1], "events": ["e"], "handle": [1]}

    graph = chain(postgres, Fleeting, first=emit, bot=reply, last=emit)
    turn(graph, handle=[2]), turn(graph, events=[])
    assert audit(source=postgres_url) == []
    postgres.prune(["t"])
    turn(graph)
    assert audit(source=postgres_url) == []


@pytest.mark.parametrize("then", ["ends", "fails", "is talked over"])
def test_a_tool_call_is_never_answered(saver, audit, then):
    nodes = {
        "ends": {},
        "fails": {"tools": fail},
        "is talked over": {"tools": lambda _: interrupt(1)},
    }
    graph = chain(saver, bot=ask_for_weather, **nodes[then])
    with suppress(ValueError):
        turn(graph)
    if then == "is talked over":
        assert audit() == []
        turn(chain(saver, bot=reply), "never mind")
    assert audit(show=WHERE) == [("unanswered-tool-call", checkpoint_ids(graph)[2])]


def test_a_call_before_a_breakpoint_or_with_its_result_is_clean(saver, audit):
    result = {"messages": [ToolMessage("sunny", tool_call_id="call_1")]}
    graph = chain(saver, bot=ask_for_weather, tools=lambda _: result)
    graph.invoke({"messages": "hi"}, THREAD, interrupt_before=["tools"])
    assert audit() == []
    graph.invoke(None, THREAD)
    assert audit() == []


@pytest.mark.parametrize(("answered", "findings"), [("call_1", 0), ("call_2", 1)])
def test_a_result_may_be_a_block_of_the_users_message(saver, audit, answered, findings):
    result = ("user", [{"type": "tool_result", "tool_use_id": answered, "content": "sunny"}])
    turn(chain(saver, bot=ask_for_weather, tools=lambda _: {"messages": [result]}, last=reply))
    assert len(audit()) == findings


def test_clearing_on_purpose_is_clean(saver, audit):
    graph = chain(saver, bot=reply)
    turn(graph, "one", topic="a", job={"a": 1})
    graph.invoke({"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), "two"], "topic": None}, THREAD)
    graph.invoke({"messages": Overwrite([AIMessage("three")]), "topic": "b"}, THREAD)
    graph.update_state(THREAD, {"job": {}})
    assert audit("--schema", "fidelity.small_graphs:Chat") == audit() == []


def test_oversized_state(saver, audit):
    graph = chain(saver, bot=reply)
    turn(graph, "x" * 600_000, notes=["x" * 600_000])
    assert sorted(audit()) == [("oversized-state", "messages"), ("oversized-state", "notes")]
    assert audit("--max-state-bytes", 700_000) == []
    assert audit("--ignore", "oversized-state:notes") == [("oversized-state", "messages")]
    assert audit("--ignore", "oversized-state") == []


def test_a_long_list_is_oversized(saver, audit):
    chain(saver, bot=reply).invoke({"messages": ["x" * 90] * 12}, THREAD)
    assert audit("--max-state-bytes", 100) == [("oversized-state", "messages")]


def test_the_command_names_thread_and_checkpoint_and_only_reads(tmp_path, osyra):
    path, odd = tmp_path / "store.db", {"configurable": {"thread_id": "t\x1b[2J"}}
    with sqlite_saver(path) as saver:
        graph = chain(saver, bot=reply)
        turn(graph, "my secret", odd, typo="my secret"), turn(graph)
        first = [*graph.get_state_history(odd)][-1].config["configurable"]["checkpoint_id"]
    before = path.read_bytes()
    result = osyra("audit", "langgraph", "--source-saver-url", path)
    assert result.returncode == 1
    assert f"input-dropped: thread t\\x1b[2J, checkpoint {first}: " in result.stdout
    assert "Audited 2 threads: 1 finding." in result.stdout
    assert "secret" not in result.stdout
    assert path.read_bytes() == before
    command = ("audit", "langgraph", "--source-saver-url", path)
    assert invoke(*command, "--threads", "t").status == 0
    assert invoke(*command, "--threads", "nobody").status == 1
    assert invoke(*command, "--ignore", "typo").status == 2
    assert invoke(*command, "--schema", "json:loads").status == 2


def test_a_custom_saver_gives_the_same_findings(tmp_path, audit):
    path = recorded_stores.unpack_sqlite("1.3.6", tmp_path)
    (tmp_path / "audited.py").write_text(
        "from langgraph.checkpoint.sqlite import SqliteSaver\n"
        f"def make(): return SqliteSaver.from_conn_string({str(path)!r})"
    )
    through_api = audit("--source-saver", f"{tmp_path}/audited.py:make", show=WHERE)
    assert through_api == audit(source=path, show=WHERE)


@pytest.mark.parametrize(
    "damage",
    [
        {"v": {}},
        {"versions_seen": 7},
        {"versions_seen": {7: {"a": 1}}},
        {"channel_values": {7: 1}},
        {"channel_values": {"__pregel_tasks": 7}},
        {"channel_values": {"messages": [{"type": "ai", "content": "", "tool_calls": 7}]}},
    ],
)
def test_a_row_that_decodes_to_nonsense_is_unreadable(saver, audit, damage):
    graph = chain(saver, bot=reply)
    turn(graph)
    last = checkpoint_ids(graph)[-1]
    blob = ormsgpack.packb({"channel_versions": {}, **damage}, option=ormsgpack.OPT_NON_STR_KEYS)
    saver.conn.execute(
        "UPDATE checkpoints SET checkpoint = ? WHERE checkpoint_id = ?", (blob, last)
    )
    assert audit(show=WHERE) == [("unreadable", last)]
