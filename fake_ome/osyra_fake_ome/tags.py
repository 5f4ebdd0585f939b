"""Finds tags by their text or by a pattern."""

import re
import sqlite3

from osyra_fake_ome.refusal import invalid
from osyra_langgraph.ome import ome_pb2 as pb
from osyra_langgraph.ome.model import digest


def tag_digest(tag: str) -> bytes:
    return digest(tag.encode())


def tag_id(db: sqlite3.Connection, tag: str) -> int:
    db.execute("INSERT OR IGNORE INTO tags (digest) VALUES (?)", (tag_digest(tag),))
    return int(db.execute("SELECT id FROM tags WHERE digest = ?", (tag_digest(tag),)).fetchone()[0])


def glob(pattern: str) -> str:
    """For SQLite's GLOB, in which `?` and `[` are special too."""
    return re.sub(r"[?\[]", r"[\g<0>]", pattern)


def condition(query: pb.TagQuery) -> tuple[str, bytes | str]:
    """SQL that picks rows of `tags`, and its one parameter."""
    if query.pattern:
        return "tags.text GLOB ?", glob(query.pattern)
    if not query.exact:
        raise invalid("the tag is empty")
    return "tags.digest = ?", tag_digest(query.exact)
