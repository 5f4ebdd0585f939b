"""Conversations and what happens to them, as plain data that can be played more than once."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from hypothesis import strategies as st

# The body limit of the wrappers under test; small, so that passing it is cheap.
MAX_MESSAGE_LEN = 200

# `plain` keeps whatever it is given: raw dicts, pairs, chunks, and messages without ids.
Channel = Literal["add_messages", "plain", "delta"]
Route = Literal["direct", "subgraph", "resumed", "abandoned"]
CallPlace = Literal["listed", "invalid", "function_call", "block", "listed and block"]


@dataclass(frozen=True)
class Call:
    name: str
    args: Mapping[str, Any] = field(default_factory=dict)
    place: CallPlace = "listed"


@dataclass(frozen=True)
class Say:
    """A message. One with calls is followed by a result for each, named or not."""

    role: str
    content: Any = ""
    calls: tuple[Call, ...] = ()
    names_results: bool = False
    form: Literal["object", "dict", "no id", "pair"] = "object"


@dataclass(frozen=True)
class Turn:
    said: Say
    replies: tuple[Say, ...] = (Say("ai", "ok"),)
    route: Route = "direct"
    durability: Literal["async", "sync", "exit"] = "async"
    # Fork: start from the end of this earlier act instead of from the head.
    after: int | None = None


@dataclass(frozen=True)
class Edit:
    """Replace the content of one message, under the same id."""

    position: int
    content: str


@dataclass(frozen=True)
class Trim:
    start: int
    count: int


Act = Turn | Edit | Trim


@dataclass(frozen=True)
class Story:
    channel: Channel
    acts: tuple[Act, ...]
    # Acts take the saver's modes in turn, from this one on.
    first_mode: int = 0


_OVERSIZED = "\u20ac" * (MAX_MESSAGE_LEN // 3 + 1)
_FITS_ONCE_COMPOSED = "e\u0301" * (MAX_MESSAGE_LEN // 2)
_IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
_THINKING = {"type": "thinking", "thinking": "hmm"}

# No NUL and no lone surrogate: which savers take those is for other checks to say.
_texts = st.sampled_from(["yes", "", "cafe\u0301", _OVERSIZED, _FITS_ONCE_COMPOSED]) | st.text(
    'ae\u0301\u0303\u212b\U0001f600 \n"\\<', max_size=6
)
_text_blocks = _texts.map(lambda text: {"type": "text", "text": text})
_contents = _texts | st.lists(
    _texts | _text_blocks | st.sampled_from([_IMAGE, _THINKING]), min_size=1, max_size=3
)
_values = _texts | st.sampled_from([None, True, 1, 1.5, [1, "e\u0301"], {"z": 1, "a": {}}])
_calls = st.builds(
    Call,
    st.sampled_from(["search", "lookup"]),
    st.dictionaries(st.sampled_from(["z", "f", "e\u0301", "a"]), _values, max_size=3),
    st.sampled_from(["listed", "invalid", "function_call", "block", "listed and block"]),
)
_forms = st.sampled_from(["object", "no id", "dict", "pair"])
_picks = st.integers(0, 5)

asking = st.builds(Say, st.sampled_from(["human", "system", "critic"]), _contents, form=_forms)
answering = st.builds(Say, st.just("ai"), _contents, form=_forms)
calling = st.builds(
    Say,
    st.just("ai"),
    _contents,
    st.lists(_calls, min_size=1, max_size=3).map(tuple),
    st.booleans(),
    st.sampled_from(["object", "no id"]),
)


def turns(replies: st.SearchStrategy[Say], branching: bool = False) -> st.SearchStrategy[Turn]:
    said = st.lists(replies, min_size=1, max_size=2).map(tuple)
    if not branching:
        return st.builds(Turn, asking, said)
    routes = st.sampled_from(["direct", "subgraph", "resumed", "abandoned"])
    durabilities = st.sampled_from(["async", "sync", "exit"])
    return st.builds(Turn, asking, said, routes, durabilities, st.none() | _picks)


rewrites = st.builds(Edit, _picks, _texts) | st.builds(Trim, _picks, st.integers(1, 3))
any_turn = turns(answering | calling, branching=True)


def stories(
    first: st.SearchStrategy[Act] = any_turn,
    later: st.SearchStrategy[Act] = any_turn | rewrites,
    channels: tuple[Channel, ...] = ("add_messages", "plain"),
    most: int = 4,
) -> st.SearchStrategy[Story]:
    acts = st.tuples(first, st.lists(later, min_size=1, max_size=most - 1))
    joined = acts.map(lambda pair: (pair[0], *pair[1]))
    return st.builds(Story, st.sampled_from(channels), joined, st.integers(0, 1))


EVERY_KIND_OF_CALL = Say(
    "ai",
    "",
    (
        Call("listed", {"z": 1, "f": 1.5, "e\u0301": "e\u0301"}),
        Call("repeated", {"n": "\n\u0303"}, "listed and block"),
        Call("broken", place="invalid"),
        Call("legacy", {"n": 2}, "function_call"),
        Call("block", {"n": 3}, "block"),
    ),
)
_YES = Say("human", "yes", form="no id")
_LOOKS_UP = Say("ai", [_THINKING, "one moment"], (Call("search", {"q": "cafe\u0301"}),))

# Pinned, so that what matters most never depends on the search.
REWRITING = (
    Turn(_YES, (_LOOKS_UP,)),
    Turn(_YES, (Say("ai", _OVERSIZED), Say("ai", _FITS_ONCE_COMPOSED))),
    Trim(0, 2),
    Edit(1, "edited"),
    Turn(_YES),
)
BRANCHING = (
    Turn(Say("human", [_IMAGE, "what is this?"]), (_LOOKS_UP,)),
    Turn(_YES, route="subgraph"),
    Turn(_YES, route="resumed", after=0),
    Trim(1, 1),
    Turn(Say("critic", "shorter"), durability="exit"),
)
