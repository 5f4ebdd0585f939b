"""Savers often treat the root namespace apart, so a rule that holds there may fail elsewhere."""

from collections.abc import Callable
from functools import wraps

from osyra_conformance.ledger import Ledger
from osyra_conformance.trial import Trial


def in_each_namespace(rule: Callable[[Ledger, str, str], None]) -> Callable[[Trial], None]:
    """Run `rule(ledger, thread, ns)` for a root graph and for a nested subgraph."""

    @wraps(rule)
    def check(trial: Trial) -> None:
        for ns in ("", "child:1|grandchild:2"):
            rule(Ledger(trial.driver), trial.thread(), ns)

    return check
