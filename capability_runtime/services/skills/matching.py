"""Ranks skills for a text by BM25, over their names, titles, descriptions and tags."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import islice

from capability_runtime.protocol.skills import SkillListing
from capability_runtime.services.skills.words import terms
from capability_runtime.specs.skills import Skill

_K1, _B = 1.2, 0.75
_QUERY_CHARS = 8000


class Index:
    """The terms of one listing. Those of skills that an `older` one has are not found again."""

    def __init__(self, listing: SkillListing, older: "Index | None" = None) -> None:
        self.listing = listing
        self.skills = [listing.skills[name] for name in sorted(listing.skills)]
        known = older._counts if older else {}
        self._counts: dict[str, Counter[str]] = {}
        self.lengths: list[int] = []
        self.postings: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for n, skill in enumerate(self.skills):
            text = " ".join((skill.name, skill.title, skill.description, *skill.tags))
            counts = self._counts[text] = known.get(text) or Counter(terms(text))
            self.lengths.append(counts.total())
            for term, count in counts.items():
                self.postings[term].append((n, count))
        self.total = sum(self.lengths)

    def scores(self, rarity: Mapping[str, float], per_term: float) -> list[float]:
        """Each skill's. `per_term` is how much each term of its length damps a count."""
        least = _K1 * (1 - _B)
        damping = [least + per_term * length for length in self.lengths]
        scores = [0.0] * len(self.skills)
        for term, weight in rarity.items():
            for n, count in self.postings.get(term, ()):
                scores[n] += weight * count / (count + damping[n])
        return scores


def rank(
    text: str, indexes: Sequence[Index], admits: Callable[[Skill], bool], limit: int | None
) -> list[Skill]:
    """The best first. A skill that shares no term with the text is no match."""
    size = sum(len(index.skills) for index in indexes)
    per_term = _K1 * _B * size / (sum(index.total for index in indexes) or 1)
    rarity = {}
    for term in dict.fromkeys(terms(text[:_QUERY_CHARS])):
        having = sum(len(index.postings.get(term, ())) for index in indexes)
        rarity[term] = math.log(1 + (size - having + 0.5) / (having + 0.5))
    heap = [
        (-score, place, n)
        for place, index in enumerate(indexes)
        for n, score in enumerate(index.scores(rarity, per_term))
        if score
    ]
    heapq.heapify(heap)
    best = (heapq.heappop(heap) for _ in range(len(heap)))
    return list(islice(filter(admits, (indexes[place].skills[n] for _, place, n in best)), limit))
