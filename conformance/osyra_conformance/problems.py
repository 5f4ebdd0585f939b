"""The ways in which a check ends other than by passing, and the comparison behind most of them."""

import reprlib
import traceback
from collections.abc import Callable, Iterator, Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any, ClassVar
from unicodedata import normalize

from osyra_langgraph.fidelity.report import Severity, Status

_PACKAGE = str(Path(__file__).parent)
_FRAMES_SHOWN = 3
_MESSAGE_LIMIT = 2000

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 200
_brief.maxlist = _brief.maxtuple = _brief.maxdict = 12


class Problem(Exception):
    """The saver under test did something wrong."""

    severity: ClassVar[Severity]

    def __init__(self, summary: str, expected: str = "", actual: str = "") -> None:
        super().__init__(summary)
        self.summary = summary
        self.expected = expected
        self.actual = actual
        self.reproduction = ""

    def rewrite(self, change: Callable[[str], str]) -> None:
        self.summary, self.expected, self.actual, self.reproduction = map(
            change, (self.summary, self.expected, self.actual, self.reproduction)
        )


class Corruption(Problem):
    severity = Severity.CORRUPTION


class Refusal(Problem):
    severity = Severity.REFUSAL

    @classmethod
    def because(cls, subject: str, error: BaseException) -> "Refusal":
        frames = describe_frames(traceback.extract_tb(error.__traceback__))
        message = f"{type(error).__name__}: {error}"
        if len(message) > _MESSAGE_LIMIT:
            # Cut between words, since half a URL would get past redaction.
            message = message[:_MESSAGE_LIMIT].rpartition(" ")[0] + " ..."
        refusal = cls(f"{subject} raised {type(error).__name__}", "no error", message + frames)
        refusal.__cause__ = error
        return refusal


def as_problem(error: BaseException) -> Problem:
    """What a saver gives back can break a check in any way."""
    return error if isinstance(error, Problem) else Refusal.because("the check", error)


class Skip(Exception):
    """The check says nothing about this saver, for the reason given."""

    status: ClassVar[Status]


class NotRun(Skip):
    """It applies, but could not be carried out."""

    status = Status.NOT_RUN


class NotApplicable(Skip):
    """The saver, or this version of LangGraph, does not have what it checks."""

    status = Status.NOT_APPLICABLE


class _Absent:
    def __repr__(self) -> str:
        return "(absent)"


ABSENT = _Absent()


def brief(value: Any) -> str:
    return _brief.repr(value)


def describe_frames(stack: traceback.StackSummary) -> str:
    """The innermost frames outside this package, each on a new line."""
    foreign = [frame for frame in stack if not frame.filename.startswith(_PACKAGE)]
    return "".join(
        f"\n  at {'/'.join(Path(frame.filename).parts[-2:])}:{frame.lineno} in {frame.name}"
        for frame in foreign[-_FRAMES_SHOWN:]
    )


def expect(subject: str, actual: Any, expected: Any) -> None:
    """Raise `Corruption` at the first difference, in value or in type."""
    for path, found, wanted in differences(actual, expected):
        if type(found) is type(wanted) is list and (same := _shared_start(found, wanted)):
            path, found, wanted = f"{path}[{same}:]", found[same:], wanted[same:]
        where = f" at {path}" if path else ""
        shown = brief(wanted), brief(found)
        if shown[0] == shown[1]:
            shown = _with_type(wanted), _with_type(found)
        elif normalize("NFKC", shown[0]) == normalize("NFKC", shown[1]):
            shown = _escaped(shown[0]), _escaped(shown[1])
        raise Corruption(f"{subject} is wrong{where}", *shown)


def differences(actual: Any, expected: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Where two values differ. A tuple counts as a list, as it does for LangGraph's serializer."""
    if type(expected) is dict and isinstance(actual, Mapping):
        for key in {**expected, **actual}:
            pair = actual.get(key, ABSENT), expected.get(key, ABSENT)
            yield from differences(*pair, f"{path}[{key!r}]")
    elif {type(actual), type(expected)} <= {list, tuple} and len(actual) == len(expected):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            yield from differences(*pair, f"{path}[{index}]")
    elif type(actual) is not type(expected) or not _equal(actual, expected):
        yield path, actual, expected


def _equal(actual: Any, expected: Any) -> bool:
    if isinstance(expected, float):
        return repr(actual) == repr(expected)  # Tells -0.0 from 0.0, and NaN equals itself.
    return bool(actual == expected)


def _shared_start(one: list[Any], other: list[Any]) -> int:
    """The number of equal first items, if they would fill all that is shown."""
    alike = (not any(differences(*pair)) for pair in zip(one, other, strict=False))
    count = sum(takewhile(bool, alike))
    return count if count >= _brief.maxlist else 0


def _escaped(text: str) -> str:
    return text.encode("ascii", "backslashreplace").decode()


def _with_type(value: Any) -> str:
    size = f" of length {len(value)}" if hasattr(value, "__len__") else ""
    return f"{type(value).__name__}{size}: {brief(value)}"
