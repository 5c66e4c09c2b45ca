"""Ranks skills for a text by BM25, over their names, titles, descriptions and tags."""

import heapq
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import islice

from capability_runtime.protocol.skills import SkillListing
from capability_runtime.specs.skills import Skill

_K1, _B = 1.2, 0.75
_QUERY_CHARS = 8000
_HAN = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"
# Thai, Lao, Tibetan, Myanmar, Khmer and kana put no spaces between words; Hangul joins particles.
_UNSPACED = f"\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\uac00-\ud7af{_HAN}"
# Left to `re` to compile when they are first needed, as such wide ranges take it a while.
_RUN = f"([{_UNSPACED}]+)|([^ {_UNSPACED}]+)"
_IDEOGRAPH = f"[{_HAN}]"
# Accents, Hebrew and Arabic vowel points, and emoji selectors: people often leave them out.
_OPTIONAL_MARK = re.compile("[\u0300-\u036f\u05b0-\u05bd\u064b-\u0652\ufe00-\ufe0f]")
_ENDING = re.compile(r"(?<=[a-z]{3})(?:ing|ed|es|(?<!s)s|e)$")
_COMMON = frozenset(
    re.findall(
        r"\w+",
        "a an and any are as at be but by can do does for from has have how i if in into is it its "
        "me my no not of on or our please s so t that the their them then there these they this to "
        "us use used using was we what when which who will with you your",
    )
)


class SearchIndex:
    """The terms of one listing. It reuses the term counts that an `older` index already has."""

    def __init__(self, listing: SkillListing, older: "SearchIndex | None" = None) -> None:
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

    def scores(self, idf: Mapping[str, float], per_term: float) -> list[float]:
        """Return each skill's score. `per_term` is how much a skill's length damps its counts."""
        least = _K1 * (1 - _B)
        damping = [least + per_term * length for length in self.lengths]
        scores = [0.0] * len(self.skills)
        for term, weight in idf.items():
            for n, count in self.postings.get(term, ()):
                scores[n] += weight * count / (count + damping[n])
        return scores


def rank(
    text: str,
    indexes: Sequence[SearchIndex],
    is_eligible: Callable[[Skill], bool],
    limit: int | None,
) -> list[Skill]:
    """Return the matching skills, best first. A match shares at least one term with the text."""
    size = sum(len(index.skills) for index in indexes)
    per_term = _K1 * _B * size / (sum(index.total for index in indexes) or 1)
    idf = {}
    for term in dict.fromkeys(terms(text[:_QUERY_CHARS])):
        having = sum(len(index.postings.get(term, ())) for index in indexes)
        idf[term] = math.log(1 + (size - having + 0.5) / (having + 0.5))
    heap = [
        (-score, place, n)
        for place, index in enumerate(indexes)
        for n, score in enumerate(index.scores(idf, per_term))
        if score
    ]
    heapq.heapify(heap)
    best = (heapq.heappop(heap) for _ in range(len(heap)))
    skills = (indexes[place].skills[n] for _, place, n in best)
    return list(islice(filter(is_eligible, skills), limit))


def terms(text: str) -> list[str]:
    """Split text in any script into word stems, or letter pairs where it has no spaces."""
    if text.isascii():
        words = re.findall("[a-z0-9]+", text.lower())
        return [_stem(word) for word in words if word not in _COMMON]
    folded = _OPTIONAL_MARK.sub("", unicodedata.normalize("NFKD", text).casefold())
    # Not `\w`, which would cut a word at each vowel sign.
    spaced = (c if unicodedata.category(c)[0] in "LMN" else " " for c in folded)
    found = []
    for run, word in re.findall(_RUN, unicodedata.normalize("NFC", "".join(spaced))):
        if run:
            found += [run[n : n + 2] for n in range(len(run) - 1)] + re.findall(_IDEOGRAPH, run)
        elif word not in _COMMON:
            found.append(_stem(word))
    return found


def _stem(word: str) -> str:
    """Return the start of a word, since most languages inflect the end."""
    if word.isascii():
        return _ENDING.sub("", word)[:6] if word.isalpha() else word
    return word.removeprefix("\u0627\u0644")[:5] or word  # less the Arabic article


def jaccard(left: set[str], right: set[str]) -> float:
    """Return the share of their terms that two texts have in common."""
    return len(left & right) / (len(left | right) or 1)
