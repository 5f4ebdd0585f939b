"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from osyra_langgraph.errors import ConfigurationError
from osyra_langgraph.typed import trimmed

if TYPE_CHECKING:
    from osyra_langgraph.mapping.options import Reducer

SourceUrl = Annotated[
    str | None,
    typer.Option(
        "--source-saver-url",
        envvar="LANGGRAPH_PG_URL",
        metavar="URL",
        help="A PostgreSQL URL or keyword string, or a SQLite path or URL.",
    ),
]
SourceType = Annotated[
    Literal["auto", "sqlite", "postgres", "memory"],
    typer.Option("--source-saver-type", case_sensitive=False, help="The kind of store."),
]
SourceSchema = Annotated[
    str | None,
    typer.Option("--source-schema", help="The PostgreSQL schema, if several hold checkpoints."),
]
SourceSaver = Annotated[
    str | None,
    typer.Option(
        "--source-saver",
        metavar="SPEC",
        help="Read through any saver instead: module:name or file.py:name.",
    ),
]
Threads = Annotated[
    list[str] | None,
    typer.Option(
        "--threads", metavar="IDS", help=r"Thread ids, with commas between (\, in an id)."
    ),
]
AllThreads = Annotated[bool, typer.Option("--all-threads", help="Every thread in the store.")]
DeploymentId = Annotated[
    str, typer.Option("--deployment-id", help="Names the deployment; goes into the tag.")
]
TagFormat = Annotated[str, typer.Option("--tag-format", help="Must contain {thread_id}.")]
MessagesKey = Annotated[
    str, typer.Option("--messages-key", help="The state key that holds the messages.")
]
MaxMessageLen = Annotated[
    int, typer.Option("--max-message-len", min=1, metavar="BYTES", help="Skip longer bodies.")
]
Reducers = Annotated[
    list[str] | None,
    typer.Option(
        "--reducer", metavar="KEY=SPEC", help="The reducer of a DeltaChannel; may be repeated."
    ),
]
Workspace = Annotated[
    str | None, typer.Option("--workspace", envvar="OSYRA_WORKSPACE_ID", help="The workspace id.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]


def named_threads(threads: list[str] | None, all_threads: bool) -> list[str] | None:
    """The ids in `--threads`, or None if it was not given."""
    if threads is None:
        return None
    if all_threads:
        raise ConfigurationError("Give --threads or --all-threads, not both.")
    pieces = ",".join(threads).replace("\\,", "\0").replace("\n", ",").split(",")
    named = [piece.replace("\0", ",") for piece in map(trimmed, pieces) if piece]
    if not named:
        raise ConfigurationError("--threads names no thread.")
    return named


def load_reducers(pairs: list[str] | None) -> "dict[str, Reducer]":
    from osyra_langgraph.specs import NamedFunction

    reducers: dict[str, Reducer] = {}
    for pair in pairs or ():
        key, _, spec = pair.partition("=")
        try:
            reducers[key.strip()] = NamedFunction(spec, Path.cwd())
        except Exception as error:
            raise ConfigurationError(f"Cannot load --reducer {pair}: {error}") from None
    return reducers
