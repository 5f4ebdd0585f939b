"""Files and folders that only their owner can read."""

import os
from pathlib import Path


def private_folder(path: Path) -> Path:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def private_opener(path: str, flags: int) -> int:
    """An `opener` for `open()`."""
    return os.open(path, flags, 0o600)


def write_private(path: Path, data: bytes) -> None:
    """Replace `path` in one step, so that no reader and no crash sees half of it."""
    partial = path.with_name(f".{path.name}.partial")
    with open(partial, "wb", opener=private_opener) as file:
        file.write(data)
    partial.replace(path)
