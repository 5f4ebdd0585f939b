"""What the commands that talk to OME share."""

from typing import TYPE_CHECKING, Annotated

import typer

from osyra_langgraph.errors import ConfigurationError
from osyra_langgraph.typed import BOM

if TYPE_CHECKING:
    from osyra_langgraph.ome.client import OmeClient
    from osyra_langgraph.ome.ome_pb2 import TagQuery

Tag = Annotated[str, typer.Option("--tag", help="The thread's tag.")]
TagPattern = Annotated[str, typer.Option("--tag", help="A tag, in which * stands for any text.")]
Exact = Annotated[bool, typer.Option("--exact", help="Take a * in the tag literally.")]


def connect(workspace: str | None) -> "OmeClient":
    from osyra_langgraph.ome.client import OmeClient

    return OmeClient.from_env(workspace)


def tag_query(client: "OmeClient", tag: str, exact: bool) -> "TagQuery":
    """A thread id that a shell read from a Windows file brings a BOM or a CR into the tag."""
    given, clean = _query(tag, exact), _query(tag.replace(BOM, "").rstrip("\r\n"), exact)
    return given if given == clean or _is_known(client, given) else clean


def refuse_stray_spaces(client: "OmeClient", query: "TagQuery") -> None:
    """Ids that differ by a space are different threads, so a tombstone must not guess."""
    tag = query.exact or query.pattern
    near = _query(tag.strip(), bool(query.exact))
    if near != query and not _is_known(client, query) and _is_known(client, near):
        raise ConfigurationError(f"Nothing has the tag {tag!r}. Is it {tag.strip()!r}?")


def _is_known(client: "OmeClient", query: "TagQuery") -> bool:
    return any(client.entries(query))


def _query(tag: str, exact: bool) -> "TagQuery":
    from osyra_langgraph.ome.ome_pb2 import TagQuery

    if not tag.strip():
        raise ConfigurationError("--tag is empty.")
    try:
        return TagQuery(exact=tag) if exact or "*" not in tag else TagQuery(pattern=tag)
    except UnicodeError:
        raise ConfigurationError("--tag is not valid UTF-8.") from None
