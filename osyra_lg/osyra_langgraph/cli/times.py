"""Moments and periods, as people type and read them. OME counts in milliseconds since 1970."""

import re
import time
from datetime import UTC, datetime, timedelta

from osyra_langgraph.errors import ConfigurationError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNIT_MS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000}
_AMOUNT = re.compile(r"(\d{1,9}(?:\.\d+)?) *(d(?:ays?)?|h(?:ours?)?|m(?:ins?)?|s(?:ecs?)?) *")


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def parse_moment(option: str, text: str) -> int:
    example = "such as 2026-05-24T10:00:00Z"
    try:
        moment = datetime.fromisoformat(re.sub(r" *UTC$", "Z", text.strip().upper()))
    except ValueError:
        raise ConfigurationError(f"{option} must be an ISO 8601 time, {example}.") from None
    if moment.tzinfo is None:
        raise ConfigurationError(f"{option} needs a time of day and a time zone, {example}.")
    return (moment - _EPOCH) // timedelta(milliseconds=1)


def parse_period(option: str, text: str) -> int:
    text = text.strip().lower()
    period = sum(float(amount) * _UNIT_MS[unit[0]] for amount, unit in _AMOUNT.findall(text))
    if _AMOUNT.sub("", text) or period < 1:
        raise ConfigurationError(f"{option} must be a period such as 90s, 15m, 1h30m or 7d.")
    return int(period)


def moment_text(moment_ms: int) -> str:
    return f"{_EPOCH + timedelta(milliseconds=moment_ms):%Y-%m-%dT%H:%M:%SZ}"


def period_text(period_ms: int) -> str:
    """In the largest unit of which it has at least two."""
    unit = next((unit for unit, size in _UNIT_MS.items() if period_ms >= 2 * size), "s")
    return f"{max(period_ms, 0) // _UNIT_MS[unit]}{unit}"
