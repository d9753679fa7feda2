"""Small changes to English prompts, made in code so that they do not depend on the language model."""

import re
from collections.abc import Sequence

from reground.spec.phrases import LINKS, is_plural, locate, plural

NUMBERS = ("a", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_NEGATION = re.compile(
    rf"(?:,\s*)?\b(?:(?:but |and )?without|(?:with|and|but) no|(?<=, )no|^no)\s+(?:(?:any|an?|the|more)\s+)?"
    rf"(?P<things>[^,.;!?]+?)(?=\s+(?:{LINKS})\b|\s+and\s+(?:an?|no|the|add|move|make|put)\b|\s*[,.;!?]|\s*$)",
    re.IGNORECASE,
)
_QUANTITY = re.compile(
    rf"\b(an?|the|one|some|\d+|{'|'.join(NUMBERS[1:])})\s+(?:(?!(?:and|of|an?|the|{LINKS})\b)[\w-]+\s+){{0,3}}$",
    re.IGNORECASE,
)


def split_negations(text: str) -> tuple[str, list[str]]:
    """From "a park without any dogs at dusk" to "a park at dusk" and ["dogs"]."""
    unwanted: list[str] = []

    def take(match: re.Match[str]) -> str:
        # "No parking signs" opens a noun as often as a negation, so a bare "no" must be all that the text says.
        if match[0].lower().startswith("no ") and match.end() < len(text.rstrip(".! ")):
            return match[0]
        unwanted.extend(re.split(r"\s+(?:n?or|and)\s+(?:any\s+)?", match["things"]))
        return ""

    rest = _NEGATION.sub(take, text)
    return (_tidied(rest), unwanted) if unwanted else (text, [])


def stated_counts(prompt: str, phrases: Sequence[str]) -> dict[str, int]:
    """The numbers above one that the prompt puts before phrases, where it leaves no doubt."""
    counts, found = {}, locate(prompt, phrases)
    for phrase, spans in found.items():
        if len(spans) != 1 or list(found.values()).count(spans) > 1:
            continue
        [(start, end)] = spans
        quantity = _QUANTITY.search(prompt[:start])
        word = quantity[1].lower() if quantity else ""
        number = int(word[:6]) if word.isdecimal() else NUMBERS.index(word) + 1 if word in NUMBERS else 1
        # Not "two dog bowls", "two cats each" or "a 3 year old boy".
        if number > 1 and is_plural(prompt[start:end]) and not re.search(r"\beach\b", prompt):
            counts[phrase] = number
    return counts


def recount(prompt: str, phrase: str, count: int, others: Sequence[str] = ()) -> str:
    """The prompt with `count` of `phrase` in place of whatever it said of them. `others` are the other objects."""
    thing = re.sub(r"^(an?|the) ", "", phrase)
    article = "an" if thing[0] in "aeiou" else "a"
    words = f"{article} {thing}" if count == 1 else f"{NUMBERS[count - 1] if count <= 10 else count} {plural(thing)}"
    spans = locate(prompt, [phrase, *others])[phrase]
    for number, (start, end) in reversed(list(enumerate(spans))):
        before, after = _QUANTITY.sub("", prompt[:start]), prompt[end:]
        if count and number == 0:
            return before + words + after
        joined = re.sub(r"(,|\band|\bwith)\s*$", "", before)
        prompt = _tidied(joined + after if joined != before else before + re.sub(r"^\s*(,|and\b)", "", after))
    return ", ".join(filter(None, [prompt.rstrip(". "), words])) if count else prompt


def _tidied(text: str) -> str:
    return re.sub(r"\s+([,.;!?])", r"\1", " ".join(text.split())).lstrip(",.; ").removeprefix("and ").rstrip(", ")
