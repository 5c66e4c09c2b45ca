"""Ranks skills for a text by BM25, over their names, titles, descriptions and tags."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import islice

from capability_runtime.protocol.skills import SkillListing
from capability_runtime.services.skills.words import terms
from capability_runtime.specs.skills import Skill

_K1, _B = 1.2, 0.75
_QUERY_CHARS = 8000


class Index:
    """The terms of one listing. Those of skills that an `older` one has are not found again."""

    def __init__(self, listing: SkillListing, older: "Index | None" = None) -> None:
        self.listing, self.skills = listing, list(listing.skills.values())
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


def rank(
    text: str, indexes: Sequence[Index], admits: Callable[[Skill], bool], limit: int | None
) -> list[Skill]:
    """The best first. A skill that shares no term with the text is no match."""
    size = sum(len(index.skills) for index in indexes)
    average = sum(index.total for index in indexes) / (size or 1)
    scores = [defaultdict[int, float](float) for _ in indexes]
    for term in dict.fromkeys(terms(text[:_QUERY_CHARS])):
        postings = [index.postings.get(term, ()) for index in indexes]
        having = sum(map(len, postings))
        rarity = math.log(1 + (size - having + 0.5) / (having + 0.5))
        for index, found, score in zip(indexes, postings, scores, strict=True):
            for n, count in found:
                damping = _K1 * (1 - _B + _B * index.lengths[n] / average)
                score[n] += rarity * count * (_K1 + 1) / (count + damping)
    ranked = sorted(
        (-value, index.skills[n].name, place, n)
        for place, (index, score) in enumerate(zip(indexes, scores, strict=True))
        for n, value in score.items()
    )
    return list(
        islice(filter(admits, (indexes[place].skills[n] for *_, place, n in ranked)), limit)
    )
