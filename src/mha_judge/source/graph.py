"""Walks over a graph of names, each in time proportional to the graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def reachable(starts: Iterable[Node], edges: Mapping[Node, Collection[Node]]) -> set[Node]:
    """The starts, and all that their edges lead to."""
    found = set(starts)
    waiting = list(found)
    while waiting:
        new = set(edges.get(waiting.pop(), ())) - found
        found |= new
        waiting += new
    return found


def reached_by_another(starts: Iterable[Node], edges: Mapping[Node, Collection[Node]]) -> set[Node]:
    """The nodes that some start other than themselves leads to."""
    origins: dict[Node, set[Node]] = defaultdict(set)
    waiting = [(start, start) for start in starts]
    while waiting:
        node, origin = waiting.pop()
        # Of two origins at least one is another node, so a third would add nothing.
        if origin not in origins[node] and len(origins[node]) < 2:
            origins[node].add(origin)
            waiting += [(following, origin) for following in edges.get(node, ())]
    return {node for node, found in origins.items() if found - {node}}


def reversed_edges(edges: Mapping[Node, Collection[Node]]) -> dict[Node, set[Node]]:
    backwards: dict[Node, set[Node]] = defaultdict(set)
    for node, following in edges.items():
        for other in following:
            backwards[other].add(node)
    return dict(backwards)
