"""No false alarms: the saver suites pass on the official savers and on correct ones of our own."""

from contextlib import ExitStack

import pytest
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver

from osyra_conformance.builtin_savers import BuiltInSavers
from osyra_conformance.postgres import URL_VARIABLE
from osyra_langgraph.fidelity.report import Status
from savers.document_store import open_saver
from savers.event_stream import EventStreamSaver
from savers.faulty import all_faults
from savers.tables import DATABASES, TableSaver

SAVER_SUITES = {check_id.partition(".")[0] for ids in all_faults().values() for check_id in ids}
METHODS = ("get_tuple", "list", "put", "put_writes", "delete_thread")


class AsyncOnlyWrapper(BaseCheckpointSaver):
    """Its own `serde` is never used: the inner saver's is."""

    def __init__(self):
        super().__init__()
        self.inner = InMemorySaver()
        for name in ("get_next_version", *(f"a{method}" for method in METHODS)):
            setattr(self, name, getattr(self.inner, name))


@pytest.fixture
def run_all(runner_for, checks):
    def run(factory):
        runner = runner_for(factory)
        suites = SAVER_SUITES | {"notes"}
        return [runner.run(each) for name, each in checks.items() if name.split(".")[0] in suites]

    return run


def assert_sound(results):
    assert [each for each in results if each.status is Status.FAILED] == []
    assert sum(each.status is Status.PASSED for each in results) > 100


@pytest.mark.parametrize("name", ["memory", "sqlite", "sqlite-async", "postgres", "postgres-async"])
def test_an_official_saver_is_sound(request, monkeypatch, run_all, name):
    if name.startswith("postgres"):
        monkeypatch.setenv(URL_VARIABLE, request.getfixturevalue("postgres_server_url"))
    with ExitStack() as resources:
        assert_sound(run_all(BuiltInSavers(resources).factories[name]))


@pytest.mark.parametrize("factory", [EventStreamSaver, open_saver, AsyncOnlyWrapper])
def test_a_saver_of_another_design_is_sound(run_all, factory):
    assert_sound(run_all(factory))


def test_checks_on_a_shared_database_remove_only_what_they_wrote(run_all, tmp_path):
    resident = TableSaver(tmp_path)
    where = {"configurable": {"thread_id": "resident", "checkpoint_ns": ""}}
    resident.put(where, {"id": "1", "channel_values": {}, "channel_versions": {}}, {}, {})
    assert_sound(run_all(lambda: TableSaver(tmp_path)))
    left = {key for key, space in DATABASES[tmp_path].spaces.items() if space.rows or space.values}
    assert left == {("resident", "")}


def test_a_stand_in_for_a_server_is_not_opened_from_another_process(runner_for, checks):
    result = runner_for(TableSaver).run(checks["storage.another_process"])
    assert result.status is Status.NOT_APPLICABLE


def test_a_factory_that_another_process_cannot_call_is_reported_as_not_run(runner_for, checks):
    check = checks["storage.another_process"]
    assert runner_for(EventStreamSaver).run(check).status is Status.PASSED
    result = runner_for(lambda storage: EventStreamSaver(storage)).run(check)
    assert result.status is Status.NOT_RUN
    assert "another process could not use the storage" in result.reason


def test_a_saver_that_gives_no_way_in_is_reported_as_not_run(runner_for, checks):
    class OwnSerializer(TableSaver):
        def __init__(self, storage):
            super().__init__(storage)
            self.dump, self.load = self.serde.dumps_typed, self.serde.loads_typed

    runner = runner_for(OwnSerializer)
    for name in ("custom_serde", "failed_read", "write_during_failed_reads", "failed_write"):
        assert runner.run(checks[f"faults.{name}"]).status is Status.NOT_RUN
