"""`osyra ome tombstone-by-query` and `tombstone-bundle`."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from osyra_langgraph.cli.connection import (
    Exact,
    TagPattern,
    connect,
    refuse_stray_spaces,
    tag_query,
)
from osyra_langgraph.cli.options import AsJson, Workspace
from osyra_langgraph.cli.output import counted, say, say_json, warn
from osyra_langgraph.cli.times import parse_moment
from osyra_langgraph.errors import ConfigurationError
from osyra_langgraph.typed import trimmed

if TYPE_CHECKING:
    from osyra_langgraph.ome.client import OmeClient
    from osyra_langgraph.ome.ome_pb2 import TombstoneRequest, TombstoneResult

Reason = Annotated[
    Literal["adapter_rollback", "backfill_rollback", "gdpr_erasure"],
    typer.Option(help="What a rollback withdraws may be created again; an erasure is final."),
]
Detail = Annotated[str, typer.Option(help="Stays in OME's log, so name no person in it.")]
Signer = Annotated[str | None, typer.Option(metavar="DID", help="Only what this signer sent.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask, even on a terminal.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only count.")]

_AFTER_ERASURE = (
    "An erasure covers OME only. Delete the source thread from the LangGraph store "
    "(saver.delete_thread) and its local .ome bundles as well."
)


def tombstone_by_query(
    tag: TagPattern,
    reason: Reason,
    workspace: Workspace = None,
    exact: Exact = False,
    created_after: Annotated[
        str | None, typer.Option(metavar="TIME", help="Reached OME at or after this time.")
    ] = None,
    created_before: Annotated[
        str | None, typer.Option(metavar="TIME", help="Reached OME before this time.")
    ] = None,
    signer: Signer = None,
    reason_detail: Detail = "",
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Tombstone the claims of a tag or pattern. This cannot be undone."""
    request = _request(reason, reason_detail, signer, dry_run)
    if created_after is not None:
        request.created_after_ms = parse_moment("--created-after", created_after)
    if created_before is not None:
        request.created_before_ms = parse_moment("--created-before", created_before)
        if request.created_before_ms <= request.created_after_ms:
            raise ConfigurationError("--created-before must be later than --created-after.")
    with connect(workspace) as client:
        request.tag.CopyFrom(query := tag_query(client, tag, exact))
        refuse_stray_spaces(client, query)
        target = f"Pattern {query.pattern}" if query.pattern else f"Tag {query.exact}"
        _carry_out(client, request, target, yes, as_json)


def tombstone_bundle(
    bundle_cid: Annotated[str, typer.Option(metavar="CID", help="A line of .cids.txt.")],
    reason: Reason,
    workspace: Workspace = None,
    signer: Signer = None,
    reason_detail: Detail = "",
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Tombstone the claims of one imported bundle. This cannot be undone."""
    request = _request(reason, reason_detail, signer, dry_run)
    request.bundle_cid = trimmed(bundle_cid)
    if not request.bundle_cid:
        raise ConfigurationError("--bundle-cid is empty.")
    with connect(workspace) as client:
        _carry_out(client, request, f"Bundle {request.bundle_cid}", yes, as_json)


def _request(reason: str, detail: str, signer: str | None, dry_run: bool) -> "TombstoneRequest":
    from osyra_langgraph.ome.ome_pb2 import TombstoneRequest

    # An unset shell variable must not widen the query to every signer.
    if signer is not None and not signer.strip().startswith("did:"):
        raise ConfigurationError("--signer must be a DID, such as did:osyra:ws:<id>:signer:<name>.")
    return TombstoneRequest(
        reason=reason, reason_detail=detail, signer_did=(signer or "").strip(), dry_run=dry_run
    )


def _carry_out(
    client: "OmeClient", request: "TombstoneRequest", target: str, yes: bool, as_json: bool
) -> None:
    from osyra_langgraph.ome.model import ERASURE

    tell = warn if as_json else say
    dry_run, request.dry_run = request.dry_run, True
    erasing = request.reason == ERASURE
    result = client.tombstone(request)
    _say_matches(result, target, tell)
    if not dry_run:
        # An erasure that matches nothing still bars what arrives late.
        matters = erasing or result.claims_by_signer or result.records
        if matters and not yes and sys.stdin and sys.stdin.isatty():
            sys.stdout.flush()
            typer.confirm(f"Go on with this irreversible {request.reason}?", abort=True, err=True)
        request.dry_run = False
        result = client.tombstone(request)
    counts = f"{counted(result.claims, 'claim')} and {counted(result.records, 'checkpoint record')}"
    tell(f"{'Would tombstone' if dry_run else 'Tombstoned'} {counts} ({request.reason}).")
    if erasing:
        tell(_AFTER_ERASURE)
    if as_json:
        totals = {name: getattr(result, name) for name in ("claims", "claims_kept", "records")}
        say_json({**totals, "claims_by_signer": dict(result.claims_by_signer), "dry_run": dry_run})


def _say_matches(result: "TombstoneResult", target: str, tell: Callable[[str], None]) -> None:
    tell(f"{target} matches {counted(result.claims + result.claims_kept, 'claim')}.")
    for signer, count in sorted(result.claims_by_signer.items()):
        tell(f"  {count:>7,} sent by {signer}")
    if result.claims_kept:
        tell(f"  {result.claims_kept:>7,} stay live through another bundle or signer")
