"""`osyra workspace metrics`, and the two commands that describe a signer."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from osyra_langgraph.cli.connection import connect
from osyra_langgraph.cli.options import AsJson, Workspace
from osyra_langgraph.cli.output import say, say_fields, say_json
from osyra_langgraph.cli.times import moment_text, now_ms, parse_period, period_text

if TYPE_CHECKING:
    from osyra_langgraph.ome.ome_pb2 import Metrics

_SILENT_AFTER_MS = 120_000


def metrics(
    workspace: Annotated[
        str | None, typer.Argument(envvar="OSYRA_WORKSPACE_ID", help="The workspace id.")
    ] = None,
    since: Annotated[str, typer.Option(metavar="PERIOD", help="Such as 90s, 15m or 7d.")] = "1h",
    as_json: AsJson = False,
) -> None:
    """Show how fast claims arrive, and what each adapter last reported."""
    period = parse_period("--since", since)
    with connect(workspace) as client:
        found = client.metrics(max(now_ms() - period, 0))
    rates = {signer: count * 60_000 / period for signer, count in found.created_by_signer.items()}
    rates = {adapter.signer_did: 0.0 for adapter in found.adapters} | rates
    adapters = [_adapter_fields(adapter) for adapter in found.adapters]
    depth = sum(adapter.report.buffer_depth for adapter in found.adapters) if adapters else None
    totals = {
        "claim_create_rate": sum(rates.values()),
        "claims_created": sum(found.created_by_signer.values()),
        "claims_imported": found.imported,
        "live_claims": found.live_claims,
        "adapter_buffer_depth": depth,
    }
    if as_json:
        say_json({**totals, "claim_create_rate_by_signer": rates, "adapters": adapters})
        return
    say_fields(
        {
            **totals,
            "claim_create_rate": f"{_rate_text(sum(rates.values()))} (avg over {since.strip()})",
            "adapter_buffer_depth": _depth_text(depth),
        }
    )
    if rates:
        say()
        say("claim_create_rate by signer:")
        say_fields({signer: _rate_text(rates[signer]) for signer in sorted(rates)}, "  ")
    for fields in adapters:
        _say_adapter(fields)


def _adapter_fields(adapter: "Metrics.Adapter") -> dict[str, Any]:
    report = adapter.report
    return {
        "adapter_signer": adapter.signer_did,
        "adapter_buffer_id": report.buffer_id,
        "adapter_buffer_depth": report.buffer_depth,
        "adapter_threads_behind": report.threads_behind,
        "adapter_rejected": report.rejected,
        "adapter_lost": report.lost,
        "adapter_step_overhead_p99_ms": round(report.step_overhead_p99_ms, 3),
        "adapter_mode": report.mode,
        "adapter_last_error": report.last_error or None,
        "adapter_report_age_ms": max(now_ms() - adapter.reported_at_ms, 0),
    }


def _say_adapter(fields: dict[str, Any]) -> None:
    age = fields.pop("adapter_report_age_ms")
    fields["adapter_report_age"] = period_text(age)
    if age > _SILENT_AFTER_MS:
        fields["adapter_report_age"] += " (idle, stopped or cut off from OME; see its adapter.log)"
    if fields["adapter_mode"] == "sync":
        fields["adapter_mode"] += " (each step waits for OME; async does not)"
    fields["adapter_last_error"] = fields["adapter_last_error"] or "none"
    say()
    say_fields(fields)


def _rate_text(rate: float) -> str:
    """A trickle must not read as zero: zero is how one knows that an adapter is off."""
    return f"{rate:,.0f} claims/min" if rate >= 10 else f"{rate:.2g} claims/min"


def _depth_text(depth: int | None) -> str:
    if depth is None:
        return "unknown (no adapter reported in this period)"
    return f"{depth:,} (backlog)" if depth else "0 (no backlog)"


def describe_signer_did(
    did: Annotated[str, typer.Argument(help="The signer's DID.")],
    workspace: Workspace = None,
    as_json: AsJson = False,
) -> None:
    """Show a signer's scopes, when its grant expires, and how its proofs of possession fare."""
    with connect(workspace) as client:
        state = client.describe_signer(did.strip())
    left = state.grant_expires_at_ms - now_ms()
    facts: dict[str, object] = {
        "signer_did": state.signer_did,
        "public_key": state.public_key.hex(),
        "scopes": list(state.scopes),
        "grant": "active" if left > 0 else "expired",
        "grant_expires_at": moment_text(state.grant_expires_at_ms),
        "proof_of_possession": {"accepted": state.proofs_accepted, "refused": state.proofs_refused},
        "last_refusal": state.last_refusal or None,
    }
    if as_json:
        say_json(facts)
        return
    facts["scopes"] = ", ".join(state.scopes)
    facts["grant"] = (
        f"active, {period_text(left)} left"
        if left > 0
        else "expired; renew it in the OSYRA Console"
    )
    facts["proof_of_possession"] = (
        f"{state.proofs_accepted:,} accepted, {state.proofs_refused:,} refused"
    )
    facts["last_refusal"] = state.last_refusal or "none"
    say_fields(facts)


def describe_signer_pub_cache(
    did: Annotated[str, typer.Option("--did", help="The signer's DID.")],
    workspace: Workspace = None,
    as_json: AsJson = False,
) -> None:
    """Show how often OME found a signer's public key in its cache."""
    with connect(workspace) as client:
        state = client.describe_signer(did.strip())
    hits, misses = state.key_cache_hits, state.key_cache_misses
    ratio = hits / (hits + misses) if hits + misses else None
    facts: dict[str, object] = {"signer_did": state.signer_did, "hits": hits, "misses": misses}
    if as_json:
        say_json({**facts, "hit_ratio": ratio})
    else:
        cold = "none: the cache is cold, and one `osyra ome create-claim` by this signer warms it"
        say_fields({**facts, "hit_ratio": cold if ratio is None else f"{ratio:.1%}"})
