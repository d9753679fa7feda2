"""Finding each region's phrase in the prompt, by whole words."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

Span = tuple[int, int]  # characters of the prompt

LINKS = "in|on|at|under|over|near|by|behind|beside|during|with|against|above|below|next|that|which|while|but"
_LEADING = {"a", "an", "the"}
_NUMBERS = dict(enumerate(["two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"], 2))
_IRREGULAR = {
    "person": "people",
    "man": "men",
    "woman": "women",
    "child": "children",
    "mouse": "mice",
    "goose": "geese",
    "foot": "feet",
    "tooth": "teeth",
    "ox": "oxen",
    "cactus": "cacti",
    "knife": "knives",
    "sheep": "sheep",
    "fish": "fish",
    "deer": "deer",
}


def locate(prompt: str, phrases: Sequence[str]) -> dict[str, list[Span]]:
    """Every mention of each phrase. A phrase that the prompt lacks gets an empty list.

    Longer phrases choose first, so in "a black cat and a cat" the phrase "cat" is the second animal.
    A phrase that is not there whole is looked for by its last word, among the words that no other has taken.
    """
    words = list(re.finditer(r"\w+", prompt))
    keys = {phrase: words_of(phrase) for phrase in phrases}
    found: dict[tuple[str, ...], list[range]] = {}
    taken: set[int] = set()

    def runs(key: tuple[str, ...]) -> list[range]:
        places = (range(start, start + len(key)) for start in range(len(words) - len(key) + 1))
        return [
            run for run in places if key and all(_same(words[at][0], word) for at, word in zip(run, key, strict=True))
        ]

    distinct = sorted(dict.fromkeys(keys.values()), key=len, reverse=True)
    for key in distinct:
        found[key] = [run for run in runs(key) if taken.isdisjoint(run)] or runs(key)
        taken.update(*found[key])
    for key in distinct:
        found[key] = found[key] or [run for run in runs(key[-1:]) if taken.isdisjoint(run)]
    return {
        phrase: [(words[run[0]].start(), words[run[-1]].end()) for run in found[key]]
        if key
        else [match.span() for match in re.finditer(re.escape(phrase), prompt)]
        for phrase, key in keys.items()
    }


def complete(prompt: str, phrases: Sequence[str]) -> tuple[str, list[str]]:
    """The prompt with the phrases that it lacks appended, and those phrases."""
    appended = []
    while missing := [phrase for phrase, spans in locate(prompt, phrases).items() if not spans]:
        appended.append(missing[0])
        prompt = ", ".join(filter(None, [prompt.rstrip("., "), missing[0]]))
    return prompt, appended


def is_a(phrase: str, kind: str) -> bool:
    """A "big red car on a road" is a "red car" and a "car", but neither a "blue car" nor a "road"."""
    words = head(phrase).split()
    return same_thing(phrase, kind) or any(same_thing(" ".join(words[start:]), kind) for start in range(len(words)))


def same_thing(a: str, b: str) -> bool:
    """Whether two phrases differ only in case, article or number."""
    first, second = words_of(a), words_of(b)
    return len(first) == len(second) and all(map(_same, first, second)) and (bool(first) or a == b)


def spellings(phrases: Iterable[str]) -> list[list[str]]:
    """The phrases in groups that differ only in case, article or punctuation, each with its plainest first."""
    groups: dict[object, list[str]] = {}
    for phrase in sorted(set(phrases), key=lambda own: (len(own), own.swapcase())):
        groups.setdefault(words_of(phrase) or phrase, []).append(phrase)
    return sorted(groups.values())


def head(phrase: str) -> str:
    """The words up to the main noun: "a red car" of "a red car parked on a road"."""
    return re.split(rf",|\s+(?:\w+(?:ing|ed)\s+)?(?:{LINKS}|of|and)\b|\s+\w+ing\s+(?:an?|the)\b", phrase.lower())[0]


def plural(phrase: str) -> str:
    *rest, word = phrase.split()
    regular = word + "es" if word.endswith(("s", "x", "z", "ch", "sh")) else re.sub("(?<![aeiou])y$", "ie", word) + "s"
    return " ".join([*rest, _IRREGULAR.get(word, regular)])


def counted(phrases: Sequence[str]) -> str:
    """Such as "two cats, a dog and an owl"."""
    items = []
    for phrase, count in Counter(phrases).items():
        if count > 1:
            items.append(f"{_NUMBERS.get(count, count)} {phrase if _is_already_plural(phrase) else plural(phrase)}")
        else:
            article = "" if _is_already_plural(phrase) else "an " if phrase[0].lower() in "aeiou" else "a "
            items.append(article + phrase)
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _is_already_plural(phrase: str) -> bool:
    return phrase.endswith("s") and not phrase.endswith(("ss", "us"))


def is_plural(phrase: str) -> bool:
    word = phrase.casefold().split()[-1]
    return word in _IRREGULAR.values() or word.endswith("s")


def words_of(phrase: str) -> tuple[str, ...]:
    """In lower case, and without a leading article."""
    words = [word.casefold() for word in re.findall(r"\w+", phrase)]
    return tuple(words[1:] if len(words) > 1 and words[0] in _LEADING else words)


def _same(written: str, wanted: str) -> bool:
    written = written.casefold()
    return written == wanted or written in _plurals(wanted) or wanted in _plurals(written)


def _plurals(word: str) -> set[str]:
    plurals = {word + "s", re.sub("y$", "ies", word), re.sub("fe?$", "ves", word), _IRREGULAR.get(word, word)}
    # Only after these endings: "cares" is not the plural of "car".
    return plurals | {word + "es"} if word.endswith(("s", "x", "z", "ch", "sh", "o")) else plurals
