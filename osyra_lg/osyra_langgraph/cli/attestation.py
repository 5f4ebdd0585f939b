"""`osyra ome merkle-root`, `list-digests` and `check-inclusion`."""

import re
from typing import Annotated

import typer

from osyra_langgraph.cli.connection import Exact, TagPattern, connect, tag_query
from osyra_langgraph.cli.options import AsJson, Workspace
from osyra_langgraph.cli.output import say, say_json
from osyra_langgraph.errors import ConfigurationError, OmeError

_HASH = "[0-9a-fA-F]{64}"


def merkle_root(workspace: Workspace = None, as_json: AsJson = False) -> None:
    """Print the root of the workspace's Merkle log, as SIZE:HASH."""
    with connect(workspace) as client:
        root = client.root()
    if as_json:
        say_json({"size": root.size, "hash": root.hash.hex()})
    else:
        say(f"{root.size}:{root.hash.hex()}")


def list_digests(
    tag: TagPattern, workspace: Workspace = None, exact: Exact = False, as_json: AsJson = False
) -> None:
    """Print the digest, status and key of each claim, record and tombstone of a tag."""
    with connect(workspace) as client:
        for key, status, _, digest in client.entries(tag_query(client, tag, exact)):
            if as_json:
                say_json({"digest": digest.hex(), "status": status, "key": key})
            else:
                say(f"{digest.hex()}  {status:<11}  {key}")


def check_inclusion(
    digest: Annotated[str, typer.Option(metavar="HEX", help="From list-digests.")],
    root: Annotated[str, typer.Option(metavar="SIZE:HASH", help="From merkle-root, at any time.")],
    workspace: Workspace = None,
    as_json: AsJson = False,
) -> None:
    """Fetch the proof that an entry was in the log at a root, and check it here."""
    from osyra_langgraph.ome.merkle import is_included

    if not re.fullmatch(_HASH, digest.strip()):
        raise ConfigurationError("--digest must be 64 hexadecimal digits.")
    if not (parts := re.fullmatch(rf"(\d{{1,18}}):({_HASH})", root.strip())):
        raise ConfigurationError("--root must be SIZE:HASH, as `osyra ome merkle-root` prints it.")
    leaf, size = bytes.fromhex(digest), int(parts[1])
    with connect(workspace) as client:
        proof = client.prove_inclusion(leaf, size)
    if not is_included(leaf, proof.index, proof.path, size, bytes.fromhex(parts[2])):
        raise OmeError("OME's proof does not lead to that root.")
    if as_json:
        say_json({"index": proof.index, "path": [sibling.hex() for sibling in proof.path]})
    else:
        say(f"The proof is valid: this is entry {proof.index + 1:,} of {size:,}.")
