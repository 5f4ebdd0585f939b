"""Printing. Stored text can never act on the terminal."""

import json
import re
import sys

# Control characters, and those that reorder or break a line.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: object) -> str:
    """`text` on one line, with whatever a terminal would obey spelled out."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def say(line: object = "") -> None:
    print(inert(line))


def warn(line: object) -> None:
    sys.stdout.flush()
    print(inert(line), file=sys.stderr)


def json_text(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def say_json(value: object) -> None:
    print(json_text(value))


def say_fields(fields: dict[str, object], indent: str = "") -> None:
    width = max(map(len, fields)) + 3
    for label, value in fields.items():
        shown = f"{value:,}" if type(value) is int else value
        say(f"{indent}{label + ':':<{width}}{shown}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
