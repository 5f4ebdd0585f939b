"""Draws the checkpoints of one namespace as a tree of text."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence

from osyra_langgraph.backfill.stores.base import Link


class BranchTree:
    """Shows roots, forks, heads and the `pinned` ids; the runs between them become a count.

    The largest branch of a fork goes straight on, so the indent grows only with the logarithm
    of the number of forks.
    """

    def __init__(
        self, links: Sequence[Link], label: Callable[[Link], str], pinned: Collection[str] = ()
    ) -> None:
        """`links` must have parents first."""
        self._label = label
        self._pinned = pinned
        self._roots: list[Link] = []
        self._children: defaultdict[str | None, list[Link]] = defaultdict(list)
        self._sizes: dict[str | None, int] = {}
        for link in links:
            is_root = link.parent_id not in self._sizes
            (self._roots if is_root else self._children[link.parent_id]).append(link)
            self._sizes[link.id] = 1
        for link in reversed(links):
            self._sizes[link.id] += sum(self._sizes[child.id] for child in self._children[link.id])

    def lines(self) -> Iterator[str]:
        for root in self._roots:
            yield from self._branch(root, "", "")

    def _branch(self, link: Link, first_indent: str, indent: str) -> Iterator[str]:
        yield f"{first_indent}o {self._label(link)}"
        while children := self._children[link.id]:
            trunk = max(children, key=lambda child: (self._sizes[child.id], child.id))
            for child in children:
                if child is not trunk:
                    yield from self._branch(child, f"{indent}|-", f"{indent}| ")
            link, passed = trunk, 0
            while len(self._children[link.id]) == 1 and link.id not in self._pinned:
                link, passed = self._children[link.id][0], passed + 1
            if passed:
                yield f"{indent}: {passed:,} more"
            yield f"{indent}o {self._label(link)}"
