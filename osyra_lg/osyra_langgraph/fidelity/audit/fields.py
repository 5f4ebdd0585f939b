"""Custom fields: their types and their size."""

import json
from collections.abc import Iterator

from osyra_langgraph.fidelity.audit.findings import AuditOptions, Finding, Kind
from osyra_langgraph.fidelity.audit.schema import departure, json_kind
from osyra_langgraph.fidelity.history import Snapshot
from osyra_langgraph.mapping.checkpoint import Address
from osyra_langgraph.mapping.state import Field


class FieldCheck:
    def __init__(self, options: AuditOptions) -> None:
        self._options = options
        # At each checkpoint, what each field held when it last held anything but None.
        self._kinds: dict[Address, dict[str, str]] = {}

    def see(self, snapshot: Snapshot, parent: Snapshot | None) -> Iterator[Finding]:
        link, view = snapshot.link, snapshot.view
        kinds = self._kinds.get((link.ns, link.parent_id or ""), {})
        earlier = parent.view.fields if parent and parent.view else {}
        changed = {
            name: field
            for name, field in sorted(view.fields.items() if view else ())
            if field.known and (name not in earlier or earlier[name].digest != field.digest)
        }
        for name, field in changed.items():
            if self._options.schema is not None and not link.ns:
                if detail := self._against_schema(name, field):
                    yield Finding(Kind.SCHEMA_MISMATCH, link, detail, name)
            elif field.value is not None and (kind := _kind(field)) != kinds.get(name):
                if name in kinds:
                    detail = f"{name!r} changed from {kinds[name]} to {kind}"
                    yield Finding(Kind.TYPE_CHANGED, link, detail, name)
                kinds = {**kinds, name: kind}
        self._kinds[link[:2]] = kinds
        if view and changed:
            # A delta channel is not written again at every step.
            whole = view.fields.keys() - view.delta_channels
            sizes = {name: view.fields[name].size for name in sorted(whole)}
            if (total := sum(sizes.values())) > self._options.max_state_bytes:
                name = max(sizes, key=sizes.__getitem__)
                detail = f"the custom state has {total:,} bytes, {sizes[name]:,} in {name!r}"
                yield Finding(Kind.OVERSIZED, link, detail, name)

    def _against_schema(self, name: str, field: Field) -> str | None:
        schema = self._options.schema or {}
        if name not in schema:
            return f"{name!r} is not in the schema"
        return departure(json.loads(field.json), schema[name], name)


def _kind(field: Field) -> str:
    """An object is judged by its stored form, so that every kind of store agrees."""
    simple = type(field.value) in (str, int, float, bool, list, dict)
    return json_kind(field.value if simple else json.loads(field.json))
