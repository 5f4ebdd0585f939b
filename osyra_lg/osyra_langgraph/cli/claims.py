"""`osyra ome list-by-tag` and `create-claim`."""

import json
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Annotated, Any

import typer

from osyra_langgraph.cli.connection import Exact, TagPattern, connect, tag_query
from osyra_langgraph.cli.options import AsJson, Workspace
from osyra_langgraph.cli.output import counted, say, say_json, warn
from osyra_langgraph.errors import ConfigurationError, FormatError, RejectedError

if TYPE_CHECKING:
    from osyra_langgraph.ome.model import Claim

_PREVIEW_CHARACTERS = 100


def list_by_tag(
    tag: TagPattern, workspace: Workspace = None, exact: Exact = False, as_json: AsJson = False
) -> None:
    """List the live claims of a tag, oldest first."""
    from osyra_langgraph.ome import model

    total = 0
    with connect(workspace) as client:
        query = tag_query(client, tag, exact)
        for found, claims in groupby(client.claims(query), itemgetter("tag")):
            if not as_json:
                say(found)
            for claim in claims:
                total += 1
                if as_json:
                    say_json(model.as_json(claim))
                else:
                    say_claim(claim)
    if not total:
        warn(f"No live claim has the tag {tag}.")
    elif not as_json:
        say(counted(total, "claim"))


def say_claim(claim: "Claim") -> None:
    metadata, body = claim["metadata"], claim["body"]
    if len(body) > _PREVIEW_CHARACTERS:
        body = f"{body[:_PREVIEW_CHARACTERS]}... ({len(body.encode()):,} bytes)"
    seq, role = metadata.get("message_seq", "-"), metadata.get("role", "-")
    say(f"  {seq:>4}  {claim['type']:<18}  {role:<14}  {body}")


def create_claim(
    tag: Annotated[str | None, typer.Option(help="The claim's tag.")] = None,
    body: Annotated[str | None, typer.Option(help="Its text.")] = None,
    claim_type: Annotated[
        str | None, typer.Option("--type", help="memory.observation (default) or memory.fact.")
    ] = None,
    role: Annotated[str | None, typer.Option(help="Such as human, ai or tool:<name>.")] = None,
    external_id: Annotated[
        str | None, typer.Option(help="With an id, creating the claim again adds nothing.")
    ] = None,
    file: Annotated[
        typer.FileBinaryRead | None,
        typer.Option(help="A claim as `list-by-tag --json` prints it; - for standard input."),
    ] = None,
    workspace: Workspace = None,
    as_json: AsJson = False,
) -> None:
    """Create one claim, from options, from a JSON file, or from both."""
    from osyra_langgraph.ome.authoring import claim_from_json
    from osyra_langgraph.ome.model import encode

    fields = _json_object(file.read()) if file else {}
    options = {"tag": tag, "body": body, "type": claim_type, "external_id": external_id}
    fields |= {name: value for name, value in options.items() if value is not None}
    if role and isinstance(metadata := fields.setdefault("metadata", {}), dict):
        metadata["role"] = role
    try:
        claim = claim_from_json(fields)
    except FormatError as error:
        raise ConfigurationError(f"Cannot create that: {error}.") from None
    with connect(workspace) as client:
        tally = client.create_claim(encode(claim))
    if tally.barred:
        raise RejectedError("An erasure bars this claim, so OME did not store it.")
    if as_json:
        say_json({"key": claim["key"], "tag": claim["tag"], "created": bool(tally.created)})
    else:
        say(f"{'Created' if tally.created else 'OME already has'} claim {claim['key']}.")


def _json_object(data: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(f"--file does not hold one JSON value: {error}.") from None
    if not isinstance(fields, dict):
        raise ConfigurationError("--file must hold one JSON object.")
    return fields
