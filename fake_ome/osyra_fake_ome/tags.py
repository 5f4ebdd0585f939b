"""Finds tags by their text or by a pattern."""

import json
import re
import sqlite3
from typing import Any

from osyra_fake_ome.refusal import invalid
from osyra_langgraph.ome import ome_pb2 as pb
from osyra_langgraph.ome.model import digest


def tag_digest(tag: str) -> bytes:
    return digest(tag.encode())


def tag_id(db: sqlite3.Connection, tag: str) -> int:
    db.execute("INSERT OR IGNORE INTO tags (digest) VALUES (?)", (tag_digest(tag),))
    return int(db.execute("SELECT id FROM tags WHERE digest = ?", (tag_digest(tag),)).fetchone()[0])


def _glob(pattern: str) -> str:
    """For SQLite's GLOB, in which `?` and `[` are special too."""
    return re.sub(r"[?\[]", r"[\g<0>]", pattern)


def concealed(pattern: str) -> str:
    """A pattern that can still be matched but not read, since it may name a thread."""
    return json.dumps([_fingerprint(piece) for piece in pattern.split("*")])


def matches_concealed(pattern: str, tag: str) -> bool:
    def fits(piece: list[Any], start: int) -> bool:
        return _fingerprint(tag[start : start + piece[0]]) == piece

    first, *later = json.loads(pattern)
    if not later:
        return bool(_fingerprint(tag) == first)
    *middle, last = later
    position, end = first[0], len(tag) - last[0]
    if not (fits(first, 0) and fits(last, end)):
        return False
    for piece in middle:
        places = (start for start in range(position, end + 1) if fits(piece, start))
        position = next(places, len(tag) + 1) + piece[0]
    return bool(position <= end)


def _fingerprint(text: str) -> list[Any]:
    return [len(text), tag_digest(text).hex()]


def condition(query: pb.TagQuery) -> tuple[str, bytes | str]:
    """SQL that picks rows of `tags`, and its one parameter."""
    if query.pattern:
        return "tags.text GLOB ?", _glob(query.pattern)
    if not query.exact:
        raise invalid("the tag is empty")
    return "tags.digest = ?", tag_digest(query.exact)
