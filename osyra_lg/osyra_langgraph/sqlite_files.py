"""Opens the SQLite files that are ours, each of which carries a format version."""

import sqlite3
from pathlib import Path

from osyra_langgraph.errors import FormatError


def connect(path: Path, schema: str, version: int) -> tuple[sqlite3.Connection, bool]:
    """A connection in autocommit mode, and whether the file had to be set up."""
    # SQLite gives its -wal and -shm files the permissions of the main file.
    if not path.exists():
        path.touch(mode=0o600)
    db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    try:
        (found,) = db.execute("PRAGMA user_version").fetchone()
        if found > version:
            raise FormatError(
                f"{path} has format {found} and this release reads up to {version}; "
                "upgrade osyra-langgraph."
            )
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            "PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY"
        )
        if not found:
            db.executescript(f"BEGIN; {schema}; PRAGMA user_version = {version}; COMMIT")
    except BaseException:
        db.close()
        raise
    return db, not found


def scrub(db: sqlite3.Connection) -> None:
    """Deleted rows are zeroed in the main file, but linger in the log until it is emptied."""
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
