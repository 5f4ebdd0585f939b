"""Known failures, declared with a reason under `[[tool.osyra.waivers]]` in pyproject.toml."""

import tomllib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import pytest

from osyra_langgraph.fidelity.report import CheckResult, Status


@dataclass(frozen=True)
class Waiver:
    check: str
    reason: str
    saver: str | None = None


def load_waivers(folder: Path, check_ids: Collection[str]) -> list[Waiver]:
    """The waivers in the nearest pyproject.toml at or above the folder."""
    candidates = (parent / "pyproject.toml" for parent in (folder, *folder.parents))
    path = next((candidate for candidate in candidates if candidate.is_file()), None)
    if path is None:
        return []
    try:
        project = tomllib.loads(path.read_text(encoding="utf-8"))
        entries = project.get("tool", {}).get("osyra", {}).get("waivers", [])
        return [_parse(entry, check_ids) for entry in entries]
    except ValueError as error:
        raise pytest.UsageError(f"{path}: {error}") from error


def apply_waivers(waivers: Sequence[Waiver], spec: str, result: CheckResult) -> CheckResult:
    for waiver in waivers:
        if waiver.check != result.id or waiver.saver not in (None, spec):
            continue
        if result.status is Status.FAILED:
            return replace(result, status=Status.WAIVED, reason=waiver.reason)
        if result.status is Status.PASSED:
            reason = f"Stale waiver ({waiver.reason}): the check passes, so remove the waiver."
            return replace(result, status=Status.FAILED, reason=reason)
    return result


def _parse(entry: Any, check_ids: Collection[str]) -> Waiver:
    if not (
        isinstance(entry, dict)
        and {"check", "reason"} <= entry.keys() <= {"check", "reason", "saver"}
        and all(isinstance(value, str) and value.strip() for value in entry.values())
    ):
        raise ValueError(
            "each [[tool.osyra.waivers]] needs a `check` and a `reason`, and may name a `saver`; "
            f"found {entry!r}"
        )
    waiver = Waiver(**entry)
    # Which upstream checks exist depends on what is installed.
    if waiver.check not in check_ids and not waiver.check.startswith("upstream."):
        nearest = get_close_matches(waiver.check, check_ids, n=1, cutoff=0)[0]
        raise ValueError(f"no check is called {waiver.check!r}; the nearest is {nearest!r}")
    return waiver
