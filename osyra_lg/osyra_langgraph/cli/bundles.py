"""`osyra ome import-bundle` and `inspect-bundle`."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from osyra_langgraph.cli.claims import say_claim
from osyra_langgraph.cli.connection import connect
from osyra_langgraph.cli.options import AsJson, Workspace
from osyra_langgraph.cli.output import counted, say, say_fields, say_json, warn
from osyra_langgraph.errors import FormatError, RejectedError

Paths = Annotated[
    list[Path], typer.Argument(metavar="PATH...", help=".ome files, or folders of them.")
]


def import_bundle(paths: Paths, workspace: Workspace = None, as_json: AsJson = False) -> None:
    """Import bundles, each whole or not at all. Importing one again adds nothing."""
    from osyra_langgraph.backfill.importing import import_patiently
    from osyra_langgraph.ome import bundle

    totals: Counter[str] = Counter()

    def send(path: Path) -> None:
        data = _read(path)
        cid = bundle.cid_of(data)
        tally = import_patiently(client, data)
        counts = {"created": tally.created, "duplicates": tally.duplicates, "barred": tally.barred}
        totals.update(counts, bundles=1)
        if as_json:
            say_json({"file": str(path), "cid": cid, **counts})
        else:
            say(f"{path} ... {_tally_text(Counter(counts))} ... bundle CID: {cid}")

    with connect(workspace) as client:
        failures = _for_each_bundle(paths, send)
    if not as_json:
        failed = f"; {failures:,} failed" if failures else ""
        say(f"Imported {counted(totals['bundles'], 'bundle')}: {_tally_text(totals)}{failed}.")
    raise typer.Exit(1 if failures else 0)


def inspect_bundle(
    paths: Paths,
    show_claims: Annotated[bool, typer.Option("--claims", help="List the claims too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check each hash and the signature of bundles, offline, and show what they hold."""
    failures = _for_each_bundle(paths, lambda path: _inspect(path, show_claims, as_json))
    raise typer.Exit(1 if failures else 0)


def _inspect(path: Path, show_claims: bool, as_json: bool) -> None:
    from osyra_langgraph.ome import bundle, model

    opened = bundle.unseal(_read(path))
    entries = [entry for entry, _ in opened.entries]
    claims = [entry for entry in entries if model.is_claim(entry)]
    records = [entry for entry in entries if model.is_record(entry)]
    tags = sorted({entry["tag"] for entry in entries})
    facts: dict[str, object] = {
        "file": str(path),
        "cid": opened.cid,
        "workspace_id": opened.workspace_id,
        "signer_did": opened.signer_did,
        "public_key": opened.public_key.hex(),
        "tags": tags if as_json else ", ".join(tags),
        "claims": len(claims),
        "checkpoint_records": len(records),
        "gaps": sum(len(record["gaps"]) for record in records),
    }
    if as_json:
        listed = {"claim_list": [model.as_json(claim) for claim in claims]} if show_claims else {}
        say_json(facts | listed)
        return
    verdict = "valid; on import, OME also checks that this key is the signer's"
    say_fields({**facts, "hashes and signature": verdict})
    for claim in claims if show_claims else ():
        say_claim(claim)
    say()


def _for_each_bundle(paths: list[Path], handle: Callable[[Path], None]) -> int:
    """A bad bundle is named and the rest go on. Gives the number of failures."""
    failures = 0
    for path in map(Path.expanduser, paths):
        files = sorted(path.rglob("*.ome")) if path.is_dir() else [path]
        if not files:
            warn(f"Error: {path} holds no .ome file.")
            failures += 1
        for file in files:
            try:
                handle(file)
            except (FormatError, RejectedError) as error:
                warn(f"Error: {file}: {error}.")
                failures += 1
    return failures


def _read(path: Path) -> bytes:
    from osyra_langgraph.ome.bundle import read_file

    try:
        return read_file(path)
    except OSError as error:
        raise FormatError(f"cannot read it: {error.strerror}") from None


def _tally_text(counts: Counter[str]) -> str:
    text = f"{counted(counts['created'], 'claim')} created, {counts['duplicates']:,} already there"
    return f"{text}, {counts['barred']:,} barred by an erasure" if counts["barred"] else text
