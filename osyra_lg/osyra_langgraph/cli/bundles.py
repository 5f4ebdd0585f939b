"""`osyra ome import-bundle` and `inspect-bundle`."""

from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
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
    from osyra_langgraph.backfill.importing import MAX_UNDER_WAY, Import, overlapped
    from osyra_langgraph.ome.bundle import cid_of, tag_of

    totals: Counter[str] = Counter()
    failures = _Failures()

    def started() -> Iterator[tuple[tuple[Path, str], Import]]:
        # OME keeps the first record of a checkpoint, so the bundles of one tag go in turn.
        recent: deque[str | None] = deque(maxlen=MAX_UNDER_WAY)
        for path in _bundle_files(paths, failures):
            with failures.of(path):
                data = _read(path)
                tag = tag_of(data)
                yield (path, cid_of(data)), Import(client, data, at_once=tag not in recent)
                recent.append(tag)

    with connect(workspace) as client:
        for (path, cid), under_way in overlapped(started()):
            with failures.of(path):
                counts = under_way.finish()
                totals.update(counts, bundles=1)
                if as_json:
                    say_json({"file": str(path), "cid": cid, **counts})
                else:
                    say(f"{path} ... {_tally_text(Counter(counts))} ... bundle CID: {cid}")
    if not as_json:
        failed = f"; {failures.count:,} failed" if failures.count else ""
        say(f"Imported {counted(totals['bundles'], 'bundle')}: {_tally_text(totals)}{failed}.")
    raise typer.Exit(1 if failures.count else 0)


def inspect_bundle(
    paths: Paths,
    show_claims: Annotated[bool, typer.Option("--claims", help="List the claims too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check each hash and the signature of bundles, offline, and show what they hold."""
    failures = _Failures()
    for path in _bundle_files(paths, failures):
        with failures.of(path):
            _inspect(path, show_claims, as_json)
    raise typer.Exit(1 if failures.count else 0)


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


class _Failures:
    """A bad bundle is named and counted, and the rest go on."""

    count = 0

    def add(self, problem: str) -> None:
        warn(f"Error: {problem}.")
        self.count += 1

    @contextmanager
    def of(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (FormatError, RejectedError) as error:
            self.add(f"{path}: {error}")


def _bundle_files(paths: list[Path], failures: _Failures) -> Iterator[Path]:
    for path in map(Path.expanduser, paths):
        files = sorted(path.rglob("*.ome")) if path.is_dir() else [path]
        if not files:
            failures.add(f"{path} holds no .ome file")
        yield from files


def _read(path: Path) -> bytes:
    from osyra_langgraph.ome.bundle import read_file

    try:
        return read_file(path)
    except OSError as error:
        raise FormatError(f"cannot read it: {error.strerror}") from None


def _tally_text(counts: Counter[str]) -> str:
    text = f"{counted(counts['created'], 'claim')} created, {counts['duplicates']:,} already there"
    return f"{text}, {counts['barred']:,} barred by an erasure" if counts["barred"] else text
