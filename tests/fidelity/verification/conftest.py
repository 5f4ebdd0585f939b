import sqlite3
from contextlib import closing

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.sqlite import SqliteSaver

from osyra_conformance import graphs
from osyra_langgraph.backfill.source import Source
from osyra_langgraph.backfill.stores.langgraph_codec import LangGraphCodec
from osyra_langgraph.backfill.walker import walk
from osyra_langgraph.fidelity.verification.comparison import Rules
from osyra_langgraph.fidelity.verification.history import History, verify_thread
from osyra_langgraph.mapping.options import MappingOptions
from osyra_langgraph.ome import bundle
from osyra_langgraph.ome.model import encode


class Deployment:
    """A source and an OME, with a back-fill whose entries can be tampered with on their way."""

    options = MappingOptions("prod")

    def __init__(self, address, client):
        self.address, self.client = str(address), client

    def chat(self, thread_id="t", turns=2, messages=graphs.MESSAGES):
        with SqliteSaver.from_conn_string(self.address) as saver:
            graph = graphs.tool_agent(messages).compile(checkpointer=saver)
            config = {"configurable": {"thread_id": thread_id}}
            for turn in range(turns):
                graph.invoke({"messages": [HumanMessage(f"secret {turn}")]}, config)

    def sql(self, statement, *parameters):
        with closing(sqlite3.connect(self.address)) as db, db:
            return db.execute(statement, parameters).fetchall()

    def backfill(self, tamper=lambda claims, records: None, options=options):
        with Source.parse(self.address).open() as store:
            for thread_id in store.thread_ids():
                with store.thread(thread_id) as thread:
                    mapped = [each for _, each in walk(thread_id, thread, options)]
                claims = [claim for each in mapped for claim in each.claims]
                records = [each.record for each in mapped]
                tamper(claims, records)
                draft = bundle.draft([encode(entry) for entry in claims + records])
                self.client.import_bundle(bundle.seal(draft, self.client.identity)[1])

    def verify(self, options=options, **rules):
        rules = Rules(options, **rules)
        history = History()
        with Source.parse(self.address).open(LangGraphCodec) as store:
            for thread_id in store.thread_ids():
                history.add(verify_thread(store, self.client, thread_id, rules))
        return history


@pytest.fixture
def deployment(tmp_path, client, monkeypatch):
    monkeypatch.setattr("osyra_langgraph.fidelity.verification.history.LIMIT_SECONDS", 0)
    return Deployment(tmp_path / "store.sqlite", client)
