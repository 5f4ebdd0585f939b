import pytest

from cli.in_process import invoke
from ome.entries import claim, imported
from osyra_langgraph.cli.times import parse_period
from osyra_langgraph.errors import AccessError
from osyra_langgraph.ome import ome_pb2 as pb
from osyra_langgraph.ome.client import OmeClient
from osyra_langgraph.ome.model import encode


@pytest.fixture
def run(ome):
    return lambda *arguments, role="migration": invoke(*arguments, env=ome.env(role))


@pytest.fixture
def adapter(ome):
    with ome.client("runtime") as connected:
        yield connected


def test_metrics_give_the_rate_by_signer_apart_from_imports(ome, run, client, adapter):
    for body in "abc":
        adapter.create_claim(encode(claim(body)))
    imported(client, claim("old"))
    adapter.report_adapter(pb.AdapterReport(buffer_id="b", mode="async"))
    fields = run("workspace", "metrics", "ws_abc123", "--since", "1h").fields
    assert fields["claim_create_rate"] == "0.05 claims/min (avg over 1h)"
    assert fields[ome.did("runtime")] == "0.05 claims/min"
    assert fields["adapter_signer"] == ome.did("runtime")
    assert (fields["claims_imported"], fields["live_claims"]) == ("1", "4")
    (found,) = run("workspace", "metrics", "--since", "30s", "--json").json
    assert found["claim_create_rate_by_signer"] == {ome.did("runtime"): 6}
    assert found["adapter_buffer_depth"] == 0


def test_metrics_leave_out_what_is_older_than_the_period(ome, run, adapter):
    adapter.create_claim(encode(claim("a")))
    adapter.report_adapter(pb.AdapterReport(buffer_id="b"))
    with ome.database.transaction() as db:
        db.execute("UPDATE sources SET created_at = created_at - 600000")
        db.execute("UPDATE adapter_reports SET at = at - 600000")
    recent = run("workspace", "metrics", "--since", "5m").fields
    assert recent["claim_create_rate"].startswith("0 claims/min")
    assert recent["adapter_buffer_depth"].startswith("unknown")
    assert run("workspace", "metrics").fields["adapter_report_age"].startswith("10m (idle, stopped")


def test_a_backlog_from_an_expired_grant_can_be_diagnosed(ome, run, adapter):
    ome.expire_grant("runtime")
    with pytest.raises(AccessError) as refused:
        adapter.create_claim(encode(claim("a")))
    adapter.report_adapter(pb.AdapterReport(buffer_depth=40, last_error=str(refused.value)))
    fields = run("workspace", "metrics").fields
    assert fields["adapter_buffer_depth"].startswith("40")
    assert "OSY-AUTH-1071" in fields["adapter_last_error"]
    signer = run("iam", "describe-signer-did", ome.did("runtime"), role="runtime").fields
    assert signer["grant"].startswith("expired; renew")
    ome.renew_grant("runtime")
    assert run("iam", "describe-signer-did", ome.did("runtime")).fields["grant"][:6] == "active"


def test_a_slow_step_can_be_diagnosed(run, adapter):
    adapter.report_adapter(pb.AdapterReport(mode="sync", step_overhead_p99_ms=81.25))
    fields = run("workspace", "metrics").fields
    assert fields["adapter_step_overhead_p99_ms"] == "81.25"
    assert fields["adapter_mode"].startswith("sync (each step waits")


def test_a_host_with_the_wrong_key_can_be_diagnosed(ome, run, adapter):
    did = ome.did("runtime")
    cache = ("ome", "describe-signer-pub-cache", "--did", did)
    assert "cold" in run(*cache).fields["hit_ratio"]
    adapter.create_claim(encode(claim("a")))
    wrong_key = OmeClient.from_env(env={**ome.env("migration"), "OSYRA_SIGNER_DID": did})
    with wrong_key, pytest.raises(AccessError):
        wrong_key.create_claim(encode(claim("b")))
    assert run(*cache, "--json").json == [
        {"signer_did": did, "hits": 1, "misses": 1, "hit_ratio": 0.5}
    ]
    (signer,) = run("iam", "describe-signer-did", did, "--json").json
    assert signer["proof_of_possession"] == {"accepted": 1, "refused": 1}
    assert "not made with the key" in signer["last_refusal"]


def test_an_unknown_signer_or_workspace_fails(run):
    assert run("iam", "describe-signer-did", "did:osyra:nobody").status == 1
    assert run("workspace", "metrics", "ws_other").status == 1


@pytest.mark.parametrize("text", ["", "0s", "5", "1y", "-1h", "5ms", "1 month"])
def test_a_doubtful_period_is_wrong_usage(run, text):
    assert run("workspace", "metrics", "--since", text).status == 2


@pytest.mark.parametrize("text", ["90m", "1h30m", "1.5H", " 1 hour 30 min ", "5400s"])
def test_periods_as_people_type_them(text):
    assert parse_period("--since", text) == 5_400_000
