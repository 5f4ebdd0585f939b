"""The command tree, and how errors become exit statuses."""

import io
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from osyra_langgraph.cli import (
    attestation,
    audit,
    bundles,
    claims,
    migrate,
    reconstruct,
    status,
    tombstones,
    trace,
    verify,
)
from osyra_langgraph.cli.output import warn
from osyra_langgraph.errors import ConfigurationError, OsyraError
from osyra_langgraph.redaction import redact


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            # A usage error quotes the argument, which may be a URL in the wrong place.
            if message := vars(error).get("message"):
                vars(error)["message"] = redact(message)
            raise


app = typer.Typer(
    cls=_Commands,
    help="Move LangGraph conversations into OSYRA Memory, and check that they arrived.",
    no_args_is_help=True,
    add_completion=False,
    # Rich would double the start-up time, and its tracebacks can show passwords.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _group(name: str, summary: str) -> typer.Typer:
    group = typer.Typer(help=summary, no_args_is_help=True)
    app.add_typer(group, name=name)
    return group


_group("migrate", "Back-fill existing threads.").command("langgraph")(migrate.migrate)
_group("verify", "Check a migration before signing it off.").command()(verify.langgraph)
_group("audit", "Find silent failures in a store.").command("langgraph")(audit.audit)
_group("trace", "See what happened in a thread.").command("langgraph")(trace.trace)
_ome = _group("ome", "Read, add and tombstone claims and bundles.")
_ome.command()(claims.list_by_tag)
_ome.command()(reconstruct.reconstruct_thread)
_ome.command()(claims.create_claim)
_ome.command()(bundles.import_bundle)
_ome.command()(bundles.inspect_bundle)
_ome.command()(tombstones.tombstone_by_query)
_ome.command()(tombstones.tombstone_bundle)
_ome.command()(attestation.merkle_root)
_ome.command()(attestation.list_digests)
_ome.command()(attestation.check_inclusion)
_ome.command()(status.describe_signer_pub_cache)
_group("iam", "Look at signers.").command()(status.describe_signer_did)
_group("workspace", "Look at a workspace.").command()(status.metrics)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        app()
    except (OsyraError, OSError) as error:
        warn(f"Error: {redact(str(error))}")
        raise SystemExit(2 if isinstance(error, ConfigurationError) else 1) from None
