"""The little English grammar that reading a prompt takes. Every function wants lower-case words.

These are word lists and endings, with no tagger and no `inflect`, which takes seconds to import.
"""

import re
from collections.abc import Sequence
from functools import lru_cache


def _listed(words: str) -> frozenset[str]:
    return frozenset(words.split())


ARTICLES = _listed("a an the")
NUMBER_WORDS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_TEENS = ("thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen", "twenty")
_NUMBERS = {word: number for number, word in enumerate(NUMBER_WORDS + _TEENS, 1)}
_NUMBERS |= {"no": 0, "without": 0, "a": 1, "an": 1, "another": 1, "single": 1, "both": 2, "dozen": 12}
DETERMINERS = ARTICLES | _listed(
    "some many several few multiple various numerous countless more all any each every other "
    "this these those my your his her its our their"
)
CONJUNCTIONS = _listed("and or")
# Words that end a noun phrase wherever they stand: prepositions, conjunctions, auxiliaries and a few adverbs
BREAKS = CONJUNCTIONS | _listed(
    "about above across against along alongside amid among around as at atop behind below beneath beside between "
    "beyond by during for from in inside into like near next of off on onto outside over through to toward towards "
    "under underneath upon with within without that which who whose where when while but plus "
    "is are was were be been has have had there nearby indoors outdoors together alone asleep"
)
# Only the common ones. They tell "an orange and white cat" from "an orange and bananas".
ADJECTIVES = _listed(
    "red orange yellow green blue purple violet pink brown black white grey gray gold golden silver beige tan teal "
    "ginger dark bright pale colorful colourful big small large little tiny huge giant tall short long wide thin "
    "fat round old young new ancient modern vintage cute fluffy furry happy sad angry beautiful pretty shiny rusty "
    "dirty clean wet wooden plastic striped spotted empty ripe fresh"
)
_VERBS = _listed(
    "sits lies sleeps runs walks jumps looks holds wears eats rides carries chases plays holding wearing eating "
    "drinking riding carrying chasing playing reading cooking cutting using throwing catching watching pulling "
    "pushing driving feeding walking sitting standing lying"
)
_NOT_PARTICIPLES = _listed(
    "building painting drawing ceiling railing awning earring pudding dumpling duckling seedling sapling stocking "
    "clothing lightning evening morning wedding viking starling herring crossing moped bobsled flowerbed"
)

_SINGULARS_IN_S = re.compile(
    r"(^.?s|ss|(?<!men)(?<!em)us|sis|tennis|iris|ibis|mantis|^gas|canvas|atlas|christmas|^lens)$"
)
_IRREGULAR = {
    "person": "people",
    "man": "men",
    "child": "children",
    "mouse": "mice",
    "louse": "lice",
    "goose": "geese",
    "foot": "feet",
    "tooth": "teeth",
    "ox": "oxen",
    "cactus": "cacti",
    "fungus": "fungi",
    "larva": "larvae",
    "bacterium": "bacteria",
    "die": "dice",
    "quiz": "quizzes",
}
_IRREGULAR_PLURAL = re.compile(rf"(?<!ra)(?<!speci)(?<!abdo)men$|^({'|'.join(_IRREGULAR.values())}|cattle)$")
_SAME_IN_PLURAL = re.compile(r"(sheep|fish|deer|moose|bison|salmon|trout|shrimp|craft)$")

# Everyday words for what COCO and most other data sets name otherwise
_SYNONYMS = {
    "person": "man woman boy girl child kid baby lady",
    "couch": "sofa",
    "tv": "television",
    "airplane": "plane aeroplane",
    "motorcycle": "motorbike",
    "bicycle": "bike",
    "cat": "kitten",
    "dog": "puppy",
    "cup": "mug",
    "refrigerator": "fridge",
    "hot dog": "hotdog",
    "donut": "doughnut",
    "cell phone": "cellphone smartphone",
}
# A detector takes these for people too.
PEOPLE = _listed(
    "astronaut chef doctor nurse teacher student worker farmer soldier officer driver rider player skier surfer dancer "
    "singer musician artist knight king queen prince princess wizard witch pirate cowboy tourist pedestrian teenager "
    "toddler guy bride groom mother father son daughter brother sister wife husband friend"
)
GROUPS_OF_PEOPLE = _listed("crowd family couple team audience band")
_USUAL_NAMES = {synonym: name for name, synonyms in _SYNONYMS.items() for synonym in synonyms.split()}


def usual_name(noun: str) -> str:
    """Such as "person" for "women". A noun with no commoner synonym is returned as it is."""
    return next((name for synonym, name in _USUAL_NAMES.items() if same_noun(noun, synonym)), noun)


def number_of(word: str) -> int | None:
    """How many a word says there are, if it does."""
    return int(word) if word.isdecimal() and len(word) < 7 else _NUMBERS.get(word)


def is_determiner(word: str) -> bool:
    return word in DETERMINERS or number_of(word) is not None


def looks_plural(word: str) -> bool:
    return bool(_IRREGULAR_PLURAL.search(word)) or (word.endswith("s") and not _SINGULARS_IN_S.search(word))


def may_be_plural(word: str) -> bool:
    return looks_plural(word) or bool(_SAME_IN_PLURAL.search(word))


def same_noun(a: str, b: str) -> bool:
    """Whether two words differ at most in number."""
    return a == b or a in _plurals(b) or b in _plurals(a)


def singulars(word: str) -> list[str]:
    """Every spelling whose plural the word could be. Most are not words."""
    guesses = [word[:-1], word[:-2], word[:-3] + "y", word[:-3] + "f", word[:-3] + "fe"]
    guesses += [word.removesuffix(many) + one for one, many in _IRREGULAR.items() if word.endswith(many)]
    return [guess for guess in guesses if guess and word in _plurals(guess)]


@lru_cache(8192)
def _plurals(word: str) -> set[str]:
    plurals = {word + "s", re.sub("y$", "ies", word), re.sub("fe?$", "ves", word), re.sub("sis$", "ses", word)}
    plurals |= {word.removesuffix(one) + many for one, many in _IRREGULAR.items() if word.endswith(one)}
    # Only after these endings: "cares" is not the plural of "car".
    return plurals | {word + "es"} if word.endswith(("s", "x", "z", "ch", "sh", "o")) else plurals


def is_participle(word: str) -> bool:
    """Such as "parked" and "sleeping", but not "bed", "ring" or "building"."""
    return bool(re.search("[aeiouy].*(ing|(?<!e)ed)$", word)) and word not in _NOT_PARTICIPLES


def joins_adjectives(words: Sequence[str], at: int) -> bool:
    """Whether the word is the "and" of "black and white cat", or the comma of "big, fluffy cat"."""
    if not 0 < at < len(words) - 1 or words[at - 1] not in ADJECTIVES:
        return False
    return (words[at] in CONJUNCTIONS or words[at] == ",") and words[at + 1] in ADJECTIVES | CONJUNCTIONS


def follows_noun(words: Sequence[str], at: int) -> bool:
    previous = words[at - 1] if at else ""
    return previous[-1:].isalnum() and not (previous in ADJECTIVES | BREAKS or is_determiner(previous))


def is_verb(words: Sequence[str], at: int) -> bool:
    """Whether the word is plainly a verb whose subject stands before it."""
    if not follows_noun(words, at):
        return False
    # "s" is what is left of a possessive, as in "a man's shoes".
    opener = next((word for word in reversed(words[:at]) if is_determiner(word) or word in BREAKS or word == "s"), "")
    # After "a", a word in -s cannot be the noun: "a dog barks".
    in_s = words[at].endswith("s") and looks_plural(words[at]) and words[at] != "sports"
    return words[at] in _VERBS or (in_s and number_of(opener) == 1)
