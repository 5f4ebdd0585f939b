import asyncio
import sys
from contextlib import ExitStack, asynccontextmanager, contextmanager

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from osyra_conformance.builtin_savers import BuiltInSavers
from osyra_conformance.factories import load_factory
from osyra_langgraph.fidelity.report import Status

events = []


def generator():
    events.append("opened")
    yield InMemorySaver()
    events.append("closed")


async def async_generator():
    events.append("opened")
    yield InMemorySaver()
    events.append("closed")


async def coroutine_giving_a_manager():
    return asynccontextmanager(async_generator)()


def needing_the_loop():
    asyncio.get_running_loop()
    return generator()


class Managed(InMemorySaver):
    def __enter__(self):
        events.append("opened")

    def __exit__(self, *error):
        events.append("closed")


@pytest.mark.parametrize(
    "factory",
    [
        generator,
        async_generator,
        contextmanager(generator),
        asynccontextmanager(async_generator),
        coroutine_giving_a_manager,
        needing_the_loop,
        Managed,
    ],
)
def test_every_form_of_factory_is_opened_and_closed(runner_for, checks, factory):
    events.clear()
    assert runner_for(factory).run(checks["basics.usable"]).status is Status.PASSED
    assert events == ["opened", "closed"] * 4  # First contact, then the check, in both modes.


def test_storage_is_a_new_empty_folder_with_an_identifier_for_a_name(runner_for, checks):
    seen = {}

    def factory(storage):
        seen[storage] = list(storage.iterdir())
        return InMemorySaver()

    runner_for(factory).run(checks["basics.usable"])
    assert list(seen.values()) == [[]] * 4
    assert len({folder.name for folder in seen if folder.name.isidentifier()}) == 4
    assert not any(folder.exists() for folder in seen)


def test_a_factory_must_give_a_saver(runner_for, checks):
    result = runner_for(lambda: None).run(checks["basics.usable"])
    assert "it gave a NoneType, not a BaseCheckpointSaver" in result.findings[0].actual


def test_a_factory_that_skips_leaves_its_checks_not_run(runner_for, checks):
    result = runner_for(lambda: pytest.skip("no server")).run(checks["basics.usable"])
    assert (result.status, result.reason) == (Status.NOT_RUN, "no server")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("sqllite", "one of memory, sqlite"),
        ("no_such_module:make", "No module named 'no_such_module'"),
        ("mine.py:missing", "has no attribute 'missing'"),
        ("mine.py:number", "name a class or a function"),
        ("broken.py:make", "ZeroDivisionError"),
    ],
)
def test_a_bad_spec_names_its_cause(tmp_path, monkeypatch, spec, message):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "mine.py").write_text("number = 1")
    (tmp_path / "broken.py").write_text("1 / 0")
    with pytest.raises(pytest.UsageError, match=message):
        load_factory(spec, tmp_path, BuiltInSavers(ExitStack()))
