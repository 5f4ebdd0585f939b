"""A checkpoint as the mapper takes it, from a running graph or from any store."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

# A checkpoint's namespace and id.
Address = tuple[str, str]

FROM_PARENT: Any = object()


class History(NamedTuple):
    """How to get a value that a checkpoint does not hold: apply `writes` to `seed`."""

    seed: Any  # FROM_PARENT, a value, or None for an empty one
    writes: list[Any]


@dataclass(slots=True)
class Checkpoint:
    ns: str
    id: str
    parent_id: str | None
    ts: str
    format: int
    values: Mapping[str, Any]
    versions: Mapping[str, Any]
    versions_seen: Mapping[str, Mapping[str, Any]]
    metadata: Mapping[str, Any]
    # Asked for each delta or transcript channel.
    recover: Callable[[str], History]
    # Whether `values` holds real objects, which may change later, or decoded plain data.
    live: bool

    @classmethod
    def of(
        cls,
        ns: str,
        parent_id: str | None,
        checkpoint: Mapping[str, Any],
        metadata: Mapping[str, Any] | None,
        recover: Callable[[str], History],
        live: bool,
    ) -> Self:
        return cls(
            ns,
            checkpoint["id"],
            parent_id or None,
            checkpoint.get("ts", ""),
            checkpoint.get("v", 0),
            checkpoint.get("channel_values") or {},
            checkpoint.get("channel_versions") or {},
            checkpoint.get("versions_seen") or {},
            metadata or {},
            recover,
            live,
        )

    @property
    def enclosing(self) -> Address | None:
        """The checkpoint of the graph that called this subgraph."""
        parents = self.metadata.get("parents") if self.ns else None
        outer = [ns for ns in parents or () if ns != self.ns]
        return (ns := max(outer, key=len), parents[ns]) if parents and outer else None

    def is_internal(self, channel: str) -> bool:
        if channel.startswith(("branch:", "__", "start:", "join:")):
            return True
        # Old formats have a channel for each node, which holds the node's name.
        return (
            self.format < 4 and type(value := self.values.get(channel)) is str and value == channel
        )
