"""The terms of a text in any script, for matching skills and for telling duplicates."""

import re
import unicodedata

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


def terms(text: str) -> list[str]:
    """Words cut to their stems, and pairs of letters where a script has no spaces."""
    if text.isascii():
        return [_stem(it) for it in re.findall("[a-z0-9]+", text.lower()) if it not in _COMMON]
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
    """Most languages inflect a word's end, so its start stands for it."""
    if word.isascii():
        return _ENDING.sub("", word)[:6] if word.isalpha() else word
    return word.removeprefix("\u0627\u0644")[:5] or word  # less the Arabic article


def likeness(left: set[str], right: set[str]) -> float:
    """The share of their terms that two texts have in common."""
    return len(left & right) / (len(left | right) or 1)
