"""How mismatches are put into words. Conversation text stays out unless it is asked for."""

from dataclasses import dataclass
from itertools import zip_longest

from osyra_langgraph.fidelity import oracle

NOT_DELIVERED = (
    "It was not back-filled, or an adapter still holds it. Run `osyra migrate langgraph` for "
    "this thread, and see `osyra workspace metrics` for a backlog."
)
NO_SUCH_TAG = (
    "OME holds nothing under this tag. The thread was not back-filled, or --deployment-id, "
    "--tag-format or the workspace is not the one that it was migrated with."
)
PRUNED_FIRST = (
    "The thread was pruned before it was back-filled. Roll its tag back with "
    "`osyra ome tombstone-by-query`, then run `osyra migrate langgraph` for it."
)
OTHER_STORE = (
    "Another store has a thread with this id, and was migrated or wrapped under the same "
    "--deployment-id. Roll that back."
)
CALL_NOT_EXPANDED = (
    "A tool call gave no claim. Look at where the message keeps it: tool_calls, "
    "invalid_tool_calls, additional_kwargs.function_call or a content block."
)
ROLLED_BACK = "It was rolled back. Back-fill the thread again to restore it."
OTHER_LIMIT = "It was migrated with a lower --max-message-len than this run was given."
OTHER_CHANNEL = "It was migrated with another --messages-key or --reducer, or the mapper is wrong."
NOT_IN_SOURCE = "Something else writes to this tag, or the checkpoint was rewritten in the source."
DOUBLED = "One message was claimed twice, under different keys."
MERGED = "A message without an id was taken for an earlier one with the same text."
CHANGED = (
    "A node changed the message in place without writing it back, the source was edited after "
    "the claim was made, or the claim was made wrongly."
)
MISPLACED = "The claim was made with a wrong position, checkpoint or thread."
REORDERED = "The messages were recorded in another order than the source has."
UNMARKED_SKIP = "A block that is not text was dropped without a gap, or a gap has no block."
REPARENTED = "The checkpoint was recorded with a wrong parent, or was rewritten in the source."
UNREADABLE = "The source is damaged or pickled here; `osyra audit langgraph` says more."

_TEXT_SHOWN = 200


@dataclass(frozen=True)
class Wording:
    include_text: bool

    def claim(
        self, claim: oracle.Claim, beside: oracle.Claim | None = None, is_found: bool = False
    ) -> str:
        """`beside` is the claim that it was compared with."""
        labels = {
            "id": claim.external_id,
            "call": claim.tool_call_id,
            "call index": claim.tool_call_index,
            "status": claim.status,
        }
        parts = [f"{claim.type} of role {claim.role or 'none'}"]
        parts += [f"{name} {value}" for name, value in labels.items() if value is not None]
        parts.append(f"{len(claim.body.encode()):,} bytes")
        start = 0
        if beside and beside.body != claim.body:
            pairs = zip_longest(claim.body, beside.body)
            start = next(index for index, (one, other) in enumerate(pairs) if one != other)
            parts += [f"other text from character {start + 1:,} on"] if is_found else []
        text = ", ".join(parts)
        if not self.include_text:
            return text
        start = max(0, start - _TEXT_SHOWN // 4)
        return f"{text}: {'…' if start else ''}{claim.body[start : start + _TEXT_SHOWN]!r}"

    def error(self, text: str) -> str:
        """The arguments of an exception may quote what it could not read."""
        return text if self.include_text else text.partition("(")[0]
