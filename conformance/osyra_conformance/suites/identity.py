"""Names that are nearly the same must stay apart."""

import secrets
from collections.abc import Iterable, Sequence

from osyra_conformance.checks import Suite
from osyra_conformance.ledger import Ledger
from osyra_conformance.trial import Trial

suite = Suite("identity", capability="identity", position=50)

_MERGED = "Two users share one conversation, and deleting one deletes the other."
_SEPARATORS = (":", "::", "|", "/", "$", "#", "-", "_", "__", ".", ",", ";", "@", " ", "\x1f", "\n")


def _keep_apart(trial: Trial, places: Iterable[tuple[str, str]]) -> None:
    """Each (thread, namespace) gets data of its own under the same checkpoint id."""
    ledger = Ledger(trial.driver)
    shared_id = ledger.new_id()
    threads: dict[str, None] = {}
    for number, (thread, ns) in enumerate(dict.fromkeys(places)):
        threads[trial.own(thread)] = None
        row = ledger.put(thread, {"text": [number]}, ns=ns, id=shared_id)
        ledger.write(row, ("text", number))
    ledger.verify()
    for thread in threads:
        ledger.expect_list(thread, None)
    # In the order given, so a name that could match others must come before them.
    for thread in threads if trial.can_delete else ():
        ledger.delete_thread(thread)
        ledger.expect_list(thread, None)
        for key in ledger.model.rows:
            ledger.expect_get(*key)


def _names_apart(trial: Trial, *groups: Sequence[str]) -> None:
    """Within each group, as the ends of thread ids and as namespaces."""
    for names in groups:
        stem = trial.thread()
        _keep_apart(trial, [(stem + name, "") for name in names])
        thread = trial.thread()
        _keep_apart(trial, [(thread, name) for name in names])


def _channels_apart(trial: Trial, names: Sequence[str]) -> None:
    ledger = Ledger(trial.driver)
    row = ledger.put(trial.thread(), {name: [name] for name in names})
    ledger.write(row, *((name, name) for name in names))
    ledger.put(row)
    ledger.verify()


@suite.check(impact=_MERGED, cause="A case-insensitive collation, index or file system.")
def case(trial: Trial) -> None:
    """Thread ids and namespaces that differ only by case stay apart."""
    _names_apart(trial, ["alice", "Alice", "ALICE"], ["é", "É"])


@suite.check(
    impact=_MERGED,
    cause="An accent-insensitive collation, Unicode normalisation, or a lossy encoding.",
)
def accents(trial: Trial) -> None:
    """Names that differ only by an accent, a Unicode form or an emoji stay apart."""
    _names_apart(
        trial,
        ["rene", "ren\u00e9", "rene\u0301", "ren\u00e8", "ren", "\uff52ene"],
        ["😀", "😎", "中", "文", "?"],
        ["ss", "ß"],
    )


@suite.check(impact=_MERGED, cause="A PAD SPACE collation, a CHAR column, or strip().")
def spaces(trial: Trial) -> None:
    """Names that differ only by white space stay apart."""
    _names_apart(trial, ["a", "a ", " a", "a\t", "a\n"], ["a b", "a  b", "ab", "a_b", "a+b"])
    stem = trial.thread()
    _keep_apart(trial, [(stem, ""), (f" {stem}", ""), (stem, " ")])


@suite.check(impact=_MERGED, cause="A prefix scan or a substring match on keys.")
def prefixes(trial: Trial) -> None:
    """A name that begins or ends another stays apart from it."""
    _names_apart(trial, ["", "1", "10", "1:x", "1:x|y", "1/x", "1-x"])
    stem = trial.thread()
    _keep_apart(trial, [(stem, ""), (f"x{stem}", ""), (f"x:{stem}", "")])


@suite.check(impact=_MERGED, cause="Names go unescaped into LIKE, a glob or a regular expression.")
def wildcards(trial: Trial) -> None:
    """Pattern characters in a name match only themselves."""
    _names_apart(trial, ["%", "*", ".*", "a_c", "a?c", "a.c", "a[b]c", "a\\bc", "ab+c", "abc"])


@suite.check(
    impact="Some users' threads cannot be stored, or are mixed up with others'.",
    cause="Names are pasted into a query or a path, cleaned of odd characters, or read as numbers.",
)
def special_characters(trial: Trial) -> None:
    """Quotes, slashes, escapes and digits in a name are only text."""
    _names_apart(
        trial,
        ["o'neil", 'o"neil', "oneil", "o\\", "{a}", "(a", "$a", "a@b.c"],
        ["a/b", "a_b", "a-b", "a:b", "a%2Fb", "a%3Ab", "a\\b", "a//b", "a/./b"],
    )
    number = str(10**24 + secrets.randbelow(10**24))
    _keep_apart(trial, [(text, "") for text in (number, f"0{number}", f"{number}.0")])
    thread = trial.thread()
    _keep_apart(trial, [(thread, ns) for ns in ("", "root", "default", "_", "1", "01")])


@suite.check(
    impact="A thread reads another thread's subgraph, or subgraphs cannot be listed.",
    cause="Thread id and namespace are joined, or split, at a character that they may contain.",
)
def separators(trial: Trial) -> None:
    """A separator in a thread id or a namespace does not move the border between them."""
    for mark in ("", *_SEPARATORS):
        stem = trial.thread()
        places = [(stem, f"a{mark}b"), (f"{stem}{mark}a", "b"), (stem, "a"), (f"{stem}{mark}a", "")]
        _keep_apart(trial, [*places, (stem, f"a{mark}")])


@suite.check(
    impact="Deeply nested subgraphs fail or overwrite each other, as do long thread ids.",
    cause="A column, key or file name of limited length. Hash long names instead of cutting them.",
)
def long_names(trial: Trial) -> None:
    """Long thread ids, long channel names and deeply nested namespaces are kept whole."""
    thread = trial.thread()
    nested = "|".join(f"research_team:{secrets.token_hex(18)}" for _ in range(12))
    _keep_apart(trial, [(thread, nested + end) for end in "ab"])
    stem = trial.thread() + "x" * 280
    _keep_apart(trial, [(stem + end, "") for end in "ab"])
    # The channel of a join is named after every node that it waits for.
    join = "join:" + "+".join(f"research_agent_{number}" for number in range(16))
    _channels_apart(trial, [f"{join}:{end}" for end in "ab"])


@suite.check(
    impact="State fields overwrite each other, or routing channels are lost.",
    cause="Channel names are used as document fields or joined into keys without escaping.",
)
def channel_names(trial: Trial) -> None:
    """Channel names that look alike or hold separators stay apart."""
    names = ["a", "A", "a.b", "a_b", "$a", "é", "e", "branch:to:a", "join:a+b:c", "a b", "a/b"]
    names += ["id", "v", "type", "__start__", "__root__"]
    _channels_apart(trial, names)
