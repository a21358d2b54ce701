"""Searches the sets of modalities for the best score at each cost."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping

Subset = tuple[str, ...]  # in the order of the data's modalities

_EXHAUSTIVE = 6  # Up to this many modalities, every set is tried.
_CORE = 4  # With more, so is every set of the last ones that removal leaves.
_SLACK = 0.01  # Steps that differ by less than this share of the gain count as equally good.


def cost_of(subset: Subset, costs: Mapping[str, float]) -> float:
    """The sum is rounded, so that 0.1 + 0.2 costs the same as 0.3."""
    return float(f"{math.fsum(costs[name] for name in subset):.12g}")


def frontier(score: Callable[[Subset], float], costs: Mapping[str, float], chance: float) -> list[Subset]:
    """Returns the sets that score higher than every cheaper one that was tried, cheapest first.

    `score` should remember its answers. With many modalities it is asked for a few sets for each of them.
    """
    names = tuple(costs)
    tried = list(_subsets(names) if len(names) <= _EXHAUSTIVE else _greedy(score, costs, chance))
    best: list[Subset] = []
    for subset in sorted(tried, key=lambda each: (cost_of(each, costs), -score(each), len(each))):
        if not best or score(subset) > score(best[-1]):
            best.append(subset)
    return best


def _subsets(names: Subset) -> Iterator[Subset]:
    return (each for size in range(len(names)) for each in itertools.combinations(names, size + 1))


def _greedy(score: Callable[[Subset], float], costs: Mapping[str, float], chance: float) -> Iterator[Subset]:
    """Removal finds modalities that only work together, and addition is the surer among much noise.

    Each goes once by the costs, which finds the cheap sets, and once without them, which finds the best.
    """
    names = tuple(costs)
    yield from (first := [names, *((name,) for name in names)])
    slack = _SLACK * abs(max(map(score, first)) - chance)

    def or_chance(subset: Subset) -> float:
        return score(subset) if subset else chance

    for prices in (costs, dict.fromkeys(names, 1.0)):
        for subset in _walk(names, or_chance, prices, slack):
            if len(subset) == _CORE:
                yield from _subsets(subset)
                break
            yield subset
        last = chance
        for subset in _walk((), or_chance, prices, slack):
            yield subset
            if len(subset) > _CORE and score(subset) <= last + slack / 4:
                break
            last = score(subset)


def _walk(
    subset: Subset, score: Callable[[Subset], float], costs: Mapping[str, float], slack: float
) -> Iterator[Subset]:
    """Yields the sets from none to all or from all to none, each by the step that is best for its cost.

    A step is measured again only when its last measure makes it the best, which is Minoux's lazy greedy rule.
    Each step is charged the `slack`, so that of two needless modalities the dearer is removed first.
    """
    least = 1e-9 * max(costs.values()) or 1.0

    def toggled(name: str) -> Subset:
        return tuple(each for each in costs if (each in subset) != (each == name))

    def worth(name: str, charge: float = slack) -> float:
        return (score(toggled(name)) - score(subset) - charge) / max(costs[name], least)

    known = {name: worth(name) for name in costs}
    while known:
        name = max(known, key=known.__getitem__)
        known[name] = worth(name)
        if worth(name, 0.0) >= max(known.values()):
            subset = toggled(name)
            del known[name]
            yield subset
