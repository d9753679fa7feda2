"""What a phrase names, and how to write several of it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from reground.spec import english

if TYPE_CHECKING:
    import inflect

# "A slice of pizza" is pizza.
_PORTIONS = ("pair", "slice", "piece", "head")
# These are not a kind of their last word.
_COMPOUNDS = ("hot dog", "corn dog", "prairie dog", "teddy bear", "gummy bear", "sea horse", "sea lion", "guinea pig")


def words_of(phrase: str) -> tuple[str, ...]:
    """In lower case, and without a leading article."""
    words = re.findall(r"\w+", phrase.casefold())
    return tuple(words[1:] if len(words) > 1 and words[0] in english.ARTICLES else words)


@lru_cache(4096)
def head(phrase: str) -> tuple[str, ...]:
    """The words up to the main noun: ("red", "car") of "a red car parked on a road"."""
    # A hyphen keeps the "in" of "built-in oven" from ending the phrase.
    words = re.findall(r"\w+(?:-\w+)*|[,;(]", phrase.casefold())
    start, end = 0, len(words)
    for at, word in enumerate(words):
        if word == "of" and at and words[at - 1] in _PORTIONS:
            start = at + 1
        elif at > start and _ends_noun_phrase(words, at):
            end = at
            break
    while end > start + 1 and english.is_participle(words[end - 1]) and not english.is_determiner(words[end - 2]):
        end -= 1
    return words_of(" ".join(words[start:end]))


def _ends_noun_phrase(words: Sequence[str], at: int) -> bool:
    if english.joins_adjectives(words, at) or (words[at - 1] == "," and english.joins_adjectives(words, at - 1)):
        return False
    word = words[at]
    starts_object = english.is_determiner(word) and not word.isdecimal() and english.follows_noun(words, at)
    return word in ",;(" or word in english.BREAKS or starts_object or english.is_verb(words, at)


def kinds(phrase: str) -> list[str]:
    """What the phrase is a kind of, most exact first: "big red car", "red car", "car"."""
    words = head(phrase)
    compound = any(same_thing(" ".join(words[-2:]), name) for name in _COMPOUNDS)
    return [" ".join(words[start:]) for start in range(len(words) - compound)]


def is_a(phrase: str, kind: str) -> bool:
    """A "big red car on a road" is a "red car" and a "car", but neither a "blue car" nor a "road"."""
    return any(same_thing(name, kind) for name in (phrase, *kinds(phrase)))


def class_of(phrase: str, classes: Iterable[str]) -> str | None:
    """The most exact class that the phrase is a kind of. Failing that, the class of a synonym: "sofa" is "couch"."""
    names, classes = [phrase, *kinds(phrase)], sorted(classes, key=lambda name: name != phrase)
    names += [english.usual_name(names[-1])]
    return next((name for exact in names for name in classes if same_thing(exact, name)), None)


@lru_cache(65536)
def same_thing(a: str, b: str) -> bool:
    """Whether two phrases differ only in case, article or number."""
    first, second = words_of(a), words_of(b)
    return len(first) == len(second) and all(map(english.same_noun, first, second)) and (bool(first) or a == b)


def spellings(phrases: Iterable[str]) -> list[list[str]]:
    """The phrases in groups that differ only in case, article or punctuation, each with its plainest first."""
    groups: dict[object, list[str]] = {}
    for phrase in sorted(set(phrases), key=lambda phrase: (len(phrase), phrase.swapcase())):
        groups.setdefault(words_of(phrase) or phrase, []).append(phrase)
    return sorted(groups.values())


def counted(phrases: Sequence[str]) -> str:
    """Such as "two cats, a dog and an owl"."""
    items = [_quantified(phrase, count) for phrase, count in Counter(phrases).items()]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


@lru_cache(4096)
def _quantified(phrase: str, count: int) -> str:
    phrase = re.sub(r"^(an?|the) +(?=\S)", "", phrase, flags=re.IGNORECASE)
    if count > 1:
        return f"{english.NUMBER_WORDS[count - 1] if count <= 10 else count} {plural(phrase)}"
    noun = _main_noun(phrase)
    if noun and english.looks_plural(noun[0].casefold()):
        return phrase
    return f"{_inflector().a(phrase.split()[0]).split()[0]} {phrase}"


def plural(phrase: str) -> str:
    """The phrase with its main noun in the plural: "men in a hat". A plural stays as it is."""
    noun = _main_noun(phrase)
    if not noun or english.looks_plural(noun[0].casefold()):
        return phrase
    # inflect takes a capital for a proper name ("Puppys"), so it gets lower case and the stem keeps its letters.
    one = noun[0].lower()
    many = _inflector().plural_noun(one)
    stem = max(end for end in range(len(one) + 1) if many.startswith(one[:end]))
    return phrase[: noun.start() + stem] + many[stem:] + phrase[noun.end() :]


def _main_noun(phrase: str) -> re.Match[str] | None:
    """Where a plural ending goes. In "slice of pizza" that is "slice"."""
    noun = head(re.split(r"(?<=\w) of ", phrase, maxsplit=1)[0])[-1:]
    return next((word for word in re.finditer(r"\w+", phrase) if (word[0].casefold(),) == noun), None)


@cache
def _inflector() -> "inflect.engine":
    import inflect  # takes seconds, so only the commands that write prompts import it

    return inflect.engine()
