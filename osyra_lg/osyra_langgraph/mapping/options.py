"""The settings that decide which claims a thread gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from string import Formatter
from typing import Any

from osyra_langgraph.errors import ConfigurationError
from osyra_langgraph.ome.model import MAX_BODY_BYTES
from osyra_langgraph.typed import trimmed

DEFAULT_TAG_FORMAT = "langgraph:{deployment_id}:thread:{thread_id}"

# As DeltaChannel takes it: (value so far, a batch of writes) -> new value.
Reducer = Callable[[Any, list[Any]], Any]


@dataclass(frozen=True)
class MappingOptions:
    deployment_id: str
    tag_format: str = DEFAULT_TAG_FORMAT
    include_custom_state: bool = True
    max_message_len: int = MAX_BODY_BYTES
    messages_key: str = "messages"
    reducers: Mapping[str, Reducer] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("deployment_id", "tag_format", "messages_key"):
            object.__setattr__(self, name, trimmed(getattr(self, name)))
        if not self.deployment_id:
            raise ConfigurationError("The deployment id is empty.")
        if self.max_message_len < 1:
            raise ConfigurationError("The longest message must be at least 1 byte.")
        _check_tag_format(self.tag_format)

    def tag(self, thread_id: str) -> str:
        return self.tag_format.format(deployment_id=self.deployment_id, thread_id=thread_id)


def _check_tag_format(tag_format: str) -> None:
    try:
        fields = {
            (name, spec, conversion)
            for _, name, spec, conversion in Formatter().parse(tag_format)
            if name is not None
        }
    except ValueError as error:
        raise ConfigurationError(f"The tag format is malformed: {error}.") from None
    # A width such as {thread_id:.8} would give two threads one tag.
    if fields - {("deployment_id", "", None)} != {("thread_id", "", None)}:
        raise ConfigurationError(
            "The tag format must contain {thread_id}, and no other field than {deployment_id}."
        )
