"""Finding each region's phrase in the prompt, by whole words, and reading how many the prompt asks for."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from reground.spec import english
from reground.spec.phrases import head, words_of
from reground.spec.prompts import blank, plain

Span = tuple[int, int]  # characters of the prompt

MOST_MODIFIERS = 12


@dataclass(frozen=True)
class Mention:
    """One place where the prompt names a phrase. The examples are for "cat" in "two old grey cats"."""

    span: Span  # the matched words: "cats"
    noun_phrase: Span  # those with their modifiers: "old grey cats"
    count: int | None  # 2. It is 1 for a singular, and None for a bare plural, "some" or "many"
    whole: bool = True  # False if only the phrase's last word matched
    refers_back: bool = False  # "the cats" after an earlier mention, so no further cats


def locate(prompt: str, phrases: Sequence[str]) -> dict[str, list[Mention]]:
    """Every mention of each phrase. A phrase that the prompt lacks gets an empty list.

    Longer phrases choose first, so in "a black cat and a cat" the phrase "cat" is the second animal.
    A phrase that is not there whole is looked for by its last word, among the words that no other has taken.
    Weights, as in "(cat:1.2)", are passed over in both.
    """
    return {phrase: list(places) for phrase, places in _locate(prompt, tuple(dict.fromkeys(phrases))).items()}


@lru_cache(256)  # preparing and verifying a scene ask the same several times
def _locate(prompt: str, phrases: tuple[str, ...]) -> dict[str, list[Mention]]:
    text = _Prompt(prompt)
    keys = {phrase: words_of(blank(phrase)) for phrase in phrases}
    distinct = sorted(dict.fromkeys(keys.values()), key=len, reverse=True)
    whole: dict[tuple[str, ...], list[range]] = {}
    taken: set[int] = set()
    for key in distinct:
        runs = text.runs(key)
        whole[key] = [run for run in runs if taken.isdisjoint(run)] or runs
        taken.update(*whole[key])
    found = {key: whole[key] or [run for run in text.runs(key[-1:]) if taken.isdisjoint(run)] for key in distinct}
    taken.update(*(run for runs in found.values() for run in runs))
    mentions = {
        key: [text.mention(run, taken, whole=bool(whole[key]), later=run != runs[0]) for run in runs]
        for key, runs in found.items()
    }
    return {
        # A phrase without words, such as an emoji, is matched as it stands.
        phrase: mentions[key]
        if key
        else [
            Mention(at.span(), at.span(), 1) for at in re.finditer(re.escape(plain(phrase) or phrase), prompt) if at[0]
        ]
        for phrase, key in keys.items()
    }


def noun_phrases(prompt: str) -> list[Mention]:
    """A mention of everything that the prompt seems to name, whether or not it has a region."""
    return _Prompt(prompt).noun_phrases()


def total(mentions: Iterable[Mention]) -> int | None:
    """How many things the mentions ask for together. None if the prompt leaves that open."""
    counts = [mention.count for mention in mentions if not mention.refers_back]
    return None if None in counts else sum(filter(None, counts))


def complete(prompt: str, phrases: Sequence[str]) -> tuple[str, list[str]]:
    """The prompt with the phrases that it lacks appended, and those phrases."""
    appended: list[str] = []
    # Each at most once: an open bracket in the prompt can turn an appended phrase into a weight.
    while missing := [phrase for phrase, at in locate(prompt, phrases).items() if not at and phrase not in appended]:
        appended.append(missing[0])
        prompt = ", ".join(filter(None, [prompt.rstrip("., "), missing[0]]))
    return prompt, appended


class _Prompt:
    """A prompt as a list of words and punctuation marks. A run is a range in that list."""

    def __init__(self, prompt: str) -> None:
        prompt = blank(prompt)
        # A hyphen inside a word is left out, so that it breaks no noun phrase.
        self._tokens = list(re.finditer(r"\w+|[^\w\s-]|(?<!\w)-", prompt))
        self._prompt, self._words = prompt, [token[0].casefold() for token in self._tokens]
        self._places = [at for at, word in enumerate(self._words) if re.match(r"\w", word)]

    def runs(self, key: Sequence[str]) -> list[range]:
        windows = (self._places[start : start + len(key)] for start in range(len(self._places) - len(key) + 1))
        return [
            range(window[0], window[-1] + 1)
            for window in windows
            if key and all(english.same_noun(self._words[at], word) for at, word in zip(window, key, strict=True))
        ]

    def noun_phrases(self) -> list[Mention]:
        mentions: list[Mention] = []
        for at in reversed(self._places):
            word, is_modifier = self._words[at], mentions and self._tokens[at].start() >= mentions[-1].noun_phrase[0]
            is_verb = english.is_verb(self._words, at) or english.is_participle(word)
            if not (is_modifier or is_verb or word in english.BREAKS or self._is_determiner(at)):
                later = any(english.same_noun(word, earlier) for earlier in self._words[:at])
                mentions.append(self.mention(range(at, at + 1), (), whole=True, later=later))
        return mentions[::-1]

    def mention(self, run: range, taken: Collection[int], *, whole: bool, later: bool) -> Mention:
        span = self._span(run.start, run[-1])
        first = run.start + (len(run) > 1 and self._is_determiner(run.start))
        start = first
        while start > max(0, first - MOST_MODIFIERS) and self._is_modifier(start - 1):
            start -= 1
        before = ["", "", "", *self._words[max(0, start - 3) : start]][-3:]
        noun = (head(self._prompt[slice(*span)]) or ("",))[-1]
        count = _count(before, noun, following="".join(self._words[run.stop : run.stop + 1]))
        # The number holds across a comma or another phrase, as in "two big, fluffy cats". The noun phrase does not.
        start = max((at + 1 for at in range(start, first) if at in taken or self._words[at] == ","), default=start)
        while start < first and self._words[start] in english.CONJUNCTIONS:
            start += 1
        definite = before[-1] == "the" or (before[-2] == "the" and english.number_of(before[-1]) is not None)
        repeated_tag = before[-1] == "," and count == 1  # as in "a cat on a sofa, cat, 4k"
        refers_back = later and start == first and (definite or repeated_tag)
        return Mention(span, self._span(start, run[-1]), count, whole, refers_back)

    def _span(self, first: int, last: int) -> Span:
        return self._tokens[first].start(), self._tokens[last].end()

    def _is_determiner(self, at: int) -> bool:
        return english.is_determiner(self._words[at]) and not self._is_hyphenated(at)

    def _is_hyphenated(self, at: int) -> bool:
        start, end = self._tokens[at].span()
        return "-" in (self._prompt[start - 1 : start], self._prompt[end : end + 1]) and self._words[at] != "-"

    def _is_modifier(self, at: int) -> bool:
        words, word = self._words, self._words[at]
        if english.joins_adjectives(words, at) or self._is_hyphenated(at):
            return True
        previous = words[at - 1] if at else ""
        if not word.isalnum() or word in english.BREAKS or self._is_determiner(at) or previous in ("'", "\u2019"):
            return False
        if word in english.ADJECTIVES or word == "sports":
            return True
        if english.is_participle(word) and word.endswith("ing"):
            return not at or previous in english.ADJECTIVES or english.is_determiner(previous)
        # A word in -s is a verb or another noun, and the word after a plural noun is its verb.
        after_plural = (
            english.looks_plural(previous) and previous not in english.BREAKS and not english.is_verb(words, at - 1)
        )
        return not (
            english.looks_plural(word) or (after_plural and english.follows_noun(words, at) and previous != "sports")
        )


def _count(before: Sequence[str], noun: str, following: str) -> int | None:
    """The count of a noun phrase, from the three words before it, its noun and the word after it."""
    number = english.number_of(before[-1])
    if english.may_be_plural(noun):
        if before[-2:] == ["pair", "of"] and before[0] in ("a", "one"):
            return 2
        vague = before[-1] == "dozen" and before[-2] != "a"
        return None if vague or (number == 1 and english.looks_plural(noun)) else number
    # The number before a singular may be about something else: "a 3 year old boy", "two dog bowls".
    elsewhere = before[-2] in ("a", "an") or english.looks_plural(following)
    return 1 if number is None or elsewhere else number
