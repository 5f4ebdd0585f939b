import asyncio
import inspect

import pytest
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import MemorySaver

from agents import chain, say, thread
from mirroring import bodies, in_ome
from osyra_langgraph import OsyraCheckpointSaver

MEMBERS = sorted(name for name in vars(BaseCheckpointSaver) if not name.startswith("_"))
METHODS = [name for name in MEMBERS if inspect.isfunction(getattr(BaseCheckpointSaver, name))]
CONFIG = {"configurable": {"thread_id": "t", "checkpoint_ns": "", "checkpoint_id": "1"}}


@pytest.mark.parametrize("name", MEMBERS)
def test_every_member_of_the_base_class_is_handled(name):
    """Fails when LangGraph adds one: `__getattr__` cannot forward what the base class defines."""
    assert name in vars(OsyraCheckpointSaver)


@pytest.mark.parametrize("name", [name for name in METHODS if name != "with_allowlist"])
def test_arguments_and_results_pass_through(wrap, name):
    inner, calls, result = MemorySaver(), [], {}
    signature = inspect.signature(getattr(BaseCheckpointSaver(), name))

    def record(*args, **kwargs):
        calls.append(signature.bind(*args, **kwargs).arguments)
        return result

    async def arecord(*args, **kwargs):
        return record(*args, **kwargs)

    is_async = inspect.iscoroutinefunction(getattr(BaseCheckpointSaver, name))
    saver = wrap(inner)
    setattr(inner, name, arecord if is_async else record)
    arguments = {parameter: [parameter] for parameter in signature.parameters}
    arguments |= {"config": CONFIG} if "config" in arguments else {}

    returned = getattr(saver, name)(**arguments)

    assert (asyncio.run(returned) if is_async else returned) is result
    assert calls[0] == arguments


def test_serde_and_extras_are_the_inner_savers(wrap, sqlite_saver):
    saver = wrap(sqlite_saver)
    assert saver.serde is sqlite_saver.serde
    assert saver.setup == sqlite_saver.setup
    saver.serde = replacement = object()
    assert sqlite_saver.serde is replacement
    assert not hasattr(saver, "no_such_thing")


def test_the_wrapper_of_an_empty_sized_saver_is_true(wrap):
    class Sized(MemorySaver):
        def __len__(self):
            return 0

    assert wrap(Sized())


def test_a_saver_without_task_path_is_not_given_one(wrap, client):
    class Older(MemorySaver):
        def put_writes(self, config, writes, task_id):
            super().put_writes(config, writes, task_id)

    saver = wrap(Older())
    say(chain(saver), "hi")
    assert saver.flush(30)
    assert bodies(client) == ["hi", "re: hi"]


@pytest.mark.skipif("with_allowlist" not in MEMBERS, reason="this LangGraph has no allowlists")
def test_an_allowlist_gives_a_clone_on_the_same_buffer(wrap, client):
    from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

    saver = wrap(MemorySaver(serde=JsonPlusSerializer(allowed_msgpack_modules=None)))
    clone = saver.with_allowlist([("app", "Thing")])
    assert isinstance(clone, OsyraCheckpointSaver)
    assert clone.serde is not saver.serde
    say(chain(clone), "hi")
    assert saver.flush(30)
    assert bodies(client) == ["hi", "re: hi"]


def test_a_failed_put_raises_unchanged_and_gives_no_claim(wrap, client):
    failure = RuntimeError("disk on fire")

    class Failing(MemorySaver):
        def put(self, config, checkpoint, metadata, new_versions):
            if checkpoint["channel_values"].get("messages"):
                raise failure
            return super().put(config, checkpoint, metadata, new_versions)

    saver = wrap(Failing())
    with pytest.raises(RuntimeError) as raised:
        say(chain(saver), "hi")
    assert raised.value is failure
    assert saver.flush(30)
    assert [entry["type"] for entry in in_ome(client).values()] == ["memory.checkpoint"]
    assert saver.status().lost == 0


def test_a_malformed_call_gets_the_inner_savers_error(wrap):
    with pytest.raises(KeyError) as bare:
        MemorySaver().put(thread(), {}, {}, {})
    with pytest.raises(KeyError, match=str(bare.value)):
        wrap(MemorySaver()).put(thread(), {}, {}, {})
