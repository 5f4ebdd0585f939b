"""What the commands that talk to OME share."""

from typing import TYPE_CHECKING, Annotated

import typer

from osyra_langgraph.errors import ConfigurationError

if TYPE_CHECKING:
    from osyra_langgraph.ome.client import OmeClient
    from osyra_langgraph.ome.ome_pb2 import TagQuery

Tag = Annotated[str, typer.Option("--tag", help="The thread's tag.")]
TagPattern = Annotated[str, typer.Option("--tag", help="A tag, in which * stands for any text.")]
Exact = Annotated[bool, typer.Option("--exact", help="Take a * in the tag literally.")]


def connect(workspace: str | None) -> "OmeClient":
    from osyra_langgraph.ome.client import OmeClient

    return OmeClient.from_env(workspace)


def tag_query(tag: str, exact: bool) -> "TagQuery":
    from osyra_langgraph.ome.ome_pb2 import TagQuery

    if not tag.strip():
        raise ConfigurationError("--tag is empty.")
    try:
        return TagQuery(exact=tag) if exact or "*" not in tag else TagQuery(pattern=tag)
    except UnicodeError:
        raise ConfigurationError("--tag is not valid UTF-8.") from None
