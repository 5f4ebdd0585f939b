import copy
import gc
import stat
import threading

import pytest
from langgraph.checkpoint.memory import MemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver

from agents import chain, say, thread
from mirroring import bodies, eventually
from osyra_langgraph import ConfigurationError, OsyraCheckpointSaver


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"OSYRA_SIGNER_KEY": ""}, "set OSYRA_SIGNER_KEY"),
        ({"OSYRA_SIGNER_KEY": "nowhere.pem"}, "Cannot read signer key"),
        ({"OSYRA_SIGNER_KEY": __file__}, "not an unencrypted Ed25519"),
        ({"OSYRA_OME_ENDPOINT": ""}, "No OME endpoint"),
        ({"OSYRA_WORKSPACE_ID": ""}, "set OSYRA_WORKSPACE_ID"),
    ],
)
def test_missing_settings_fail_at_construction(wrap, ome, change, complaint):
    with pytest.raises(ConfigurationError, match=complaint):
        wrap(MemorySaver(), env=ome.env("runtime") | change)


@pytest.mark.parametrize(
    "settings",
    [
        {"mode": "eventually"},
        {"buffer_size": 0},
        {"tag_format": "langgraph:{deployment_id}"},
        {"buffer_dir": __file__},
    ],
)
def test_bad_arguments_fail_at_construction(wrap, settings):
    with pytest.raises(ConfigurationError):
        wrap(MemorySaver(), **settings)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("include_custom_state", "false"),
        ("deployment_id", None),
        ("buffer_size", "100"),
        ("sync_timeout", "5"),
        ("sync_timeout", 0),
        ("endpoint", 7451),
        ("reducers", {"messages": "app:reduce"}),
    ],
)
def test_a_wrong_argument_is_named(wrap, name, value):
    with pytest.raises(ConfigurationError, match=f"^{name} must"):
        wrap(MemorySaver(), mode="sync", **{name: value})


def test_an_unentered_context_manager_is_explained(wrap):
    with pytest.raises(ConfigurationError, match="`with` block"):
        wrap(SqliteSaver.from_conn_string(":memory:"))


def test_deployments_on_one_host_have_buffers_of_their_own(wrap, ome, client):
    ome.faults.down = True
    with wrap(MemorySaver()) as first:
        say(chain(first), "hi")
        first.close(timeout=0)
    ome.faults.down = False
    assert wrap(MemorySaver(), deployment_id="other").flush(30)
    assert bodies(client) == []


def test_the_buffer_is_private_and_keeps_no_delivered_text(wrap, ome):
    ome.faults.down = True
    saver = wrap(MemorySaver())
    say(chain(saver), *(f"confidential {n} " * n for n in range(1, 400, 13)))
    folder = saver.status().buffer_dir

    def on_disk():
        return b"".join(path.read_bytes() for path in folder.iterdir() if path.suffix != ".db-shm")

    assert b"confidential" in on_disk()
    assert all(
        stat.S_IMODE(path.stat().st_mode) & 0o077 == 0 for path in [folder, *folder.iterdir()]
    )
    ome.faults.down = False
    assert saver.flush(30)
    assert b"confidential" not in on_disk()


def test_a_closed_wrapper_starts_again_when_it_is_used(wrap, client):
    with wrap(MemorySaver()) as saver:
        say(chain(saver), "a")
    with saver:
        say(chain(saver), "b")
        assert saver.flush(30)
    assert bodies(client) == ["a", "re: a", "b", "re: b"]


def test_a_dropped_wrapper_delivers_and_ends_its_threads(ome, client, tmp_path):
    before = set(threading.enumerate())
    env = ome.env("runtime")
    saver = OsyraCheckpointSaver(MemorySaver(), deployment_id="test", env=env, buffer_dir=tmp_path)
    ours = [each for each in set(threading.enumerate()) - before if "osyra" in each.name]
    say(chain(saver), "a")
    del saver
    gc.collect()
    eventually(lambda: ours and not any(each.is_alive() for each in ours))
    assert bodies(client) == ["a", "re: a"]


def test_depth_and_overhead_reach_ome_and_opentelemetry(wrap, ome, client):
    metrics = pytest.importorskip("opentelemetry.sdk.metrics")
    from opentelemetry.metrics import set_meter_provider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader

    reader = InMemoryMetricReader()
    set_meter_provider(metrics.MeterProvider([reader]))
    ome.faults.rate_limit = 0
    saver = wrap(MemorySaver(), deployment_id="watched")
    say(chain(saver), "a", "b")

    eventually(lambda: [a.report.buffer_depth for a in client.metrics(0).adapters] == [4])
    assert client.metrics(0).adapters[0].report.step_overhead_p99_ms > 0
    [resource] = reader.get_metrics_data().resource_metrics
    values = {
        metric.name: point.value
        for scope in resource.scope_metrics
        for metric in scope.metrics
        for point in metric.data.data_points
        if point.attributes.get("osyra.deployment_id") == "watched"
    }
    assert values["adapter_buffer_depth"] == 4
    assert values["adapter_step_overhead_p99_ms"] > 0


def test_reports_to_ome_name_no_thread(wrap, client):
    saver = wrap(MemorySaver(), max_message_len=100_000)
    say(chain(saver), "x" * 70_000, thread_id="ada@example.com")
    saver.flush(30)
    assert "ada@example.com" in saver.status().last_error
    eventually(lambda: any(each.report.rejected for each in client.metrics(0).adapters))
    [adapter] = client.metrics(0).adapters
    assert "set aside" in adapter.report.last_error
    assert "ada@example.com" not in adapter.report.last_error


def test_langgraph_0_1_is_refused(monkeypatch):
    monkeypatch.setattr("osyra_langgraph.compat._installed_release", lambda _: (0, 1, 19))
    with pytest.raises(ConfigurationError, match=r"Upgrade to 0\.2\.20"):
        from osyra_langgraph import OsyraCheckpointSaver  # noqa: F401


def test_messages_under_another_key_are_pointed_out(wrap, caplog):
    graph = chain(wrap(MemorySaver()), bot=lambda _: {"notes": [{"role": "ai", "content": "x"}]})
    graph.invoke({"notes": []}, thread())
    assert "'notes' holds messages; name it as messages_key" in caplog.text


def test_a_deep_copy_mirrors_its_own_store(wrap, client):
    with copy.deepcopy(original := wrap(MemorySaver())) as saver:
        say(chain(saver), "a")
        assert saver.flush(30)
    assert bodies(client) == ["a", "re: a"]
    assert not list(original.list(None))
