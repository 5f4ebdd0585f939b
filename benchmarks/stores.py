"""Stores to measure on. One thread is written by a real graph and then copied in SQL."""

import os
from contextlib import contextmanager

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver

import agents
from osyra_conformance.postgres import fresh_database, postgres_server


def prose():
    return os.urandom(150).hex(" ", 3)[:300]


def write_thread(saver, messages, state):
    def call(state):
        call_id = f"call_{len(state['messages'])}"
        tool_calls = [{"name": "search", "args": {"query": prose()[:40]}, "id": call_id}]
        return {"messages": [AIMessage("", tool_calls=tool_calls)]}

    def tool(state):
        call_id = state["messages"][-1].tool_calls[0]["id"]
        return {"messages": [ToolMessage(prose(), tool_call_id=call_id, name="search")]}

    def answer(_):
        return {"messages": [AIMessage(prose())], "notes": {"language": "en"}}

    graph = agents.chain(saver, state, call=call, tool=tool, answer=answer)
    agents.say(graph, *(prose() for _ in range(messages // 4)), thread_id="0")


def copy_thread(db, tables, numbers):
    for table in tables:
        columns = [column[0] for column in db.execute(f"SELECT * FROM {table} LIMIT 0").description]
        db.execute(
            f"INSERT INTO {table} SELECT CAST(n AS TEXT), {', '.join(columns[1:])}"
            f" FROM (WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c"
            f" WHERE n < {numbers}) SELECT n FROM c) AS copies CROSS JOIN {table}"
            f" WHERE thread_id = '0' AND n <= {numbers}"
        )


@contextmanager
def sqlite_store(folder, threads, messages, state=agents.Chat):
    with SqliteSaver.from_conn_string(str(path := folder / "store.sqlite")) as saver:
        write_thread(saver, messages, state)
        copy_thread(saver.conn, ["checkpoints", "writes"], threads - 1)
        saver.conn.commit()
        saver.conn.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        yield saver, path, path.stat().st_size
    path.unlink()


@contextmanager
def postgres_store(_, threads, messages, state=agents.Chat):
    with (
        postgres_server() as server,
        fresh_database(server) as url,
        PostgresSaver.from_conn_string(url) as saver,
    ):
        saver.setup()
        write_thread(saver, messages, state)
        with saver.conn.cursor() as cursor:
            tables = ["checkpoints", "checkpoint_blobs", "checkpoint_writes"]
            copy_thread(cursor, tables, threads - 1)
            cursor.execute("VACUUM ANALYZE")
            cursor.execute("SELECT sum(octet_length(blob)) AS size FROM checkpoint_blobs")
            size = cursor.fetchone()["size"]
        yield saver, url, size


STORES = {"sqlite": sqlite_store, "postgres": postgres_store}
