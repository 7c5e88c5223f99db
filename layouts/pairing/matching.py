"""Pair two graphs' weighted layers by structure, from the inputs on.

Two layers can pair when they have one kind and shape, and the paired layers above them are the
same. Where nothing can pair, the fewest layers are left out that let the pairing go on.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches

from convtwin.layouts.errors import ConvtwinError, printable
from convtwin.layouts.graph.core import Graph
from convtwin.layouts.pairing.anchors import NORMS, Anchor, anchors_of
from convtwin.layouts.pairing.likeness import Surroundings, likeness

type Pair = tuple[Anchor, Anchor]


@dataclass
class Pairing:
    pairs: list[Pair] = field(default_factory=list)  # in the first graph's running order
    guesses: list[Pair] = field(default_factory=list)  # another partner would have fitted as well
    only_a: list[Anchor] = field(default_factory=list)
    only_b: list[Anchor] = field(default_factory=list)


class _Front:
    """One graph's anchors, as they are settled from the top down. Sets are bit masks."""

    def __init__(self, graph: Graph) -> None:
        self.anchors = anchors_of(graph)
        self.surroundings = Surroundings(graph, self.anchors)
        self.open = dict.fromkeys(self.anchors)
        self.ready = dict.fromkeys(anchor for anchor in self.anchors if not anchor.before)
        self.left: list[Anchor] = []
        self.number: dict[Anchor, int] = {}  # of its pair; the model's inputs come first
        self._waiting = {anchor: len(anchor.before) for anchor in self.anchors}
        self.above = {anchor: sum(1 << i for i in anchor.inputs) for anchor in self.anchors}

    def settle(self, anchor: Anchor, number: int | None) -> None:
        del self.open[anchor], self.ready[anchor]
        if number is None:
            self.left.append(anchor)
        else:
            self.number[anchor] = number
        for later in anchor.after:
            self.above[later] |= self.above[anchor] | (0 if number is None else 1 << number)
            self._waiting[later] -= 1
            if not self._waiting[later]:
                self.ready[later] = None

    def outlook(self) -> dict[Anchor, tuple[int, int, int]]:
        """For each open anchor: the open ones above it, the pairs above it, the layers after it."""
        bits = {anchor: 1 << i for i, anchor in enumerate(self.open)}
        skipped, paired = dict.fromkeys(bits, 0), {anchor: self.above[anchor] for anchor in bits}
        depth = dict.fromkeys(bits, 0)
        for anchor in bits:
            for later in anchor.after:
                skipped[later] |= skipped[anchor] | bits[anchor]
                paired[later] |= paired[anchor]
        for anchor in reversed(bits):
            depth[anchor] = max((depth[later] + 1 for later in anchor.after), default=0)
        return {anchor: (skipped[anchor], paired[anchor], depth[anchor]) for anchor in bits}

    def leave_out(self, mask: int) -> None:
        for anchor in [anchor for i, anchor in enumerate(self.open) if mask >> i & 1]:
            self.settle(anchor, None)

    def unpaired(self) -> list[Anchor]:
        """A norm without weights needs no partner: its twin may be a formula."""
        left = [*self.left, *self.open]
        return [x for x in left if len(x.node.inputs) > 1 or not isinstance(x.node.op, NORMS)]

    def fed_by(self, anchor: Anchor) -> tuple[set[int | None], frozenset[int]]:
        return {self.number.get(earlier) for earlier in anchor.before}, anchor.inputs


def pair(
    a: Graph,
    b: Graph,
    given: Mapping[str, str] | None = None,
    hold_same_values: Callable[[Anchor, Anchor], bool] | None = None,
) -> Pairing:
    """`given` pairs layers by name. `hold_same_values` settles ties first, if weights can tell."""
    first, second = _Front(a), _Front(b)
    _impose(given or {}, first.anchors, second.anchors)
    result = Pairing()
    numbers = itertools.count(max(len(a.inputs), len(b.inputs)))

    def score(x: Anchor, y: Anchor) -> tuple[int, ...]:
        same = bool(hold_same_values and hold_same_values(x, y))
        fed_alike = first.fed_by(x) == second.fed_by(y)
        return same, fed_alike, *likeness(x, y, first.surroundings, second.surroundings)

    def best_pairs() -> list[Pair]:
        return [_best(*group, score, result.guesses) for group in _candidates(first, second)]

    while first.open and second.open:
        if not (found := best_pairs()):
            nearest = _resume(first, second)
            found = best_pairs() or nearest  # which may have rivals now
        if not found:
            break
        for x, y in found:
            number = next(numbers)
            first.settle(x, number)
            second.settle(y, number)
            result.pairs.append((x, y))
    order = {anchor: position for position, anchor in enumerate(first.anchors)}
    result.pairs.sort(key=lambda both: order[both[0]])
    result.only_a, result.only_b = first.unpaired(), second.unpaired()
    return result


def _candidates(first: _Front, second: _Front) -> list[tuple[list[Anchor], list[Anchor]]]:
    groups: dict[Hashable, tuple[list[Anchor], list[Anchor]]] = defaultdict(lambda: ([], []))
    for side, front in enumerate((first, second)):
        for anchor in front.ready:
            groups[anchor.key, front.above[anchor]][side].append(anchor)
    return [group for group in groups.values() if all(group)]


def _best(
    xs: list[Anchor],
    ys: list[Anchor],
    score: Callable[[Anchor, Anchor], tuple[int, ...]],
    guesses: list[Pair],
) -> Pair:
    if len(xs) == len(ys) == 1:
        return xs[0], ys[0]
    scores = {(x, y): score(x, y) for x in xs for y in ys}
    top = max(scores.values())
    best = [both for both, found in scores.items() if found == top]

    def is_rival(one: Pair, other: Pair) -> bool:
        # Two calls of one shared layer are not a choice between weights.
        layers = zip(one, other, strict=True)
        differ = any(p is not q and not (p.weights and p.weights == q.weights) for p, q in layers)
        return differ and bool(set(one) & set(other))

    clear = next((one for one in best if not any(is_rival(one, other) for other in best)), None)
    if clear is None:
        guesses.append(best[0])
    return clear or best[0]


def _resume(first: _Front, second: _Front) -> list[Pair]:
    """Leave out as few layers as possible, and return the pair that comes after them."""
    ahead_a, ahead_b = first.outlook(), second.outlook()
    by_key = defaultdict(list)
    for anchor in sorted(ahead_b, key=lambda anchor: ahead_b[anchor][0].bit_count()):
        by_key[anchor.key].append(anchor)

    def cost(both: Pair) -> tuple[int, ...]:
        (skip_a, pairs_a, depth_a), (skip_b, pairs_b, depth_b) = ahead_a[both[0]], ahead_b[both[1]]
        skipped = skip_a.bit_count() + skip_b.bit_count()
        return skipped + (pairs_a ^ pairs_b).bit_count(), abs(depth_a - depth_b)

    # The nearest few of each shape are enough, and keep this linear in the depth.
    options = [(x, y) for x in ahead_a for y in by_key[x.key][:8]]
    if not options:
        return []
    x, y = min(options, key=cost)
    first.leave_out(ahead_a[x][0])
    second.leave_out(ahead_b[y][0])
    return [(x, y)]


def _impose(given: Mapping[str, str], xs: list[Anchor], ys: list[Anchor]) -> None:
    if not isinstance(given, Mapping) or not all(isinstance(x, str) for x in given.values()):
        raise ConvtwinError("`pairs` is a dict of layer names, such as {'conv1': 'conv2d'}.")
    if len(set(given.values())) < len(given):
        raise ConvtwinError("`pairs` gives one layer two partners.")
    for names in given.items():
        chosen = [*_named(names[0], xs, "first"), *_named(names[1], ys, "second")]
        if len({anchor.key for anchor in chosen}) > 1:
            shapes = " and ".join(
                str((*x.weights, x.node.output)[0].shape) for x in (chosen[0], chosen[-1])
            )
            raise ConvtwinError(
                printable(f"`pairs` joins {names[0]!r} and {names[1]!r}, ")
                + f"but they differ in kind or shape: {shapes}."
            )
        for anchor in chosen:
            anchor.key = names


def _named(name: str, anchors: Iterable[Anchor], which: str) -> list[Anchor]:
    known = defaultdict(list)
    for anchor in anchors:
        known[anchor.name].append(anchor)
    if name not in known:
        close = get_close_matches(str(name), known, n=5, cutoff=0)
        raise ConvtwinError(
            f"`pairs` names {name!r}, which is no weighted layer of the {which} model. "
            f"The closest are {close}."
        )
    return known[name]
