"""The pictures in a report: what they show, and where their parts go."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

_DECADES = 4  # A chart spans 1 to 10,000.


class Dot(NamedTuple):
    node: "Node"
    lane: int
    parent_lane: int


@dataclass(frozen=True)
class Node:
    label: str
    tone: str  # The value of a Status.
    parent: int | None = None  # The index of an earlier node.


@dataclass(frozen=True)
class Tree:
    """One node a row, with a lane for each branch that is still growing."""

    title: str
    nodes: Sequence[Node]

    def dots(self) -> list[Dot]:
        last_child = {node.parent: row for row, node in enumerate(self.nodes)}
        busy_until: list[int] = []
        dots: list[Dot] = []
        for row, node in enumerate(self.nodes):
            # A line runs down its parent's lane, which the last child then takes over.
            parent_lane = None if node.parent is None else dots[node.parent].lane
            if parent_lane is not None and last_child[node.parent] == row:
                lane = parent_lane
            else:
                free = (lane for lane, until in enumerate(busy_until) if until < row - 1)
                lane = next(free, len(busy_until))
            busy_until[lane : lane + 1] = [last_child.get(row, row)]
            dots.append(Dot(node, lane, lane if parent_lane is None else parent_lane))
        return dots


@dataclass(frozen=True)
class Chart:
    """Bars on a logarithmic scale. None stands for a value that never came."""

    title: str
    unit: str
    values: Sequence[float | None]
    limit: float

    def ticks(self) -> list[int]:
        return [10**decade for decade in range(_DECADES + 1)]

    def share(self, value: float | None) -> float:
        """How much of the chart's height a value takes."""
        return 1.0 if value is None else min(1.0, math.log10(max(value, 1)) / _DECADES)
