"""Reading and changing a prompt's words in code. All but `reword` is for English."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from reground.spec.english import NUMBER_WORDS
from reground.spec.mentions import locate, total
from reground.spec.phrases import counted

_LINKS = "in|on|at|under|over|near|by|behind|beside|during|with|against|above|below|next|that|which|while|but"
_NEGATION = re.compile(
    rf"(?:,\s*)?\b(?:(?:but |and )?without|(?:with|and|but) no|(?<=, )no|^no)\s+(?:(?:any|an?|the|more)\s+)?"
    rf"(?P<things>[^,.;!?]+?)(?=\s+(?:{_LINKS})\b|\s+and\s+(?:an?|no|the)\b|\s*[,.;!?]|\s*$)",
    re.IGNORECASE,
)
_LETTER = r"[^\W\u0e00-\U0010ffff]"  # leaves out Thai, Chinese and Japanese, which put no spaces between words
_OUTSIDE_WORDS = rf"(?!(?<={_LETTER}){_LETTER})"
_QUANTITY = re.compile(rf"\b(?:(?:an?|the|some|\d+|{'|'.join(NUMBER_WORDS)})\s+)+$", re.IGNORECASE)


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
    found = {} if re.search(r"\beach\b", prompt) else locate(prompt, phrases)  # "two cats each"
    return {
        phrase: count
        for phrase, mentions in found.items()
        if len(mentions) == 1 and list(found.values()).count(mentions) == 1 and (count := total(mentions) or 1) > 1
    }


def reword(prompt: str, changes: Sequence[tuple[str, str]]) -> tuple[str, list[str]]:
    """Replace each old text with its new one, all at once, so that words can be swapped. With no old text, append.

    Also returns the old texts that were skipped: those that are absent, ambiguous or overlap an earlier one.
    """
    places, skipped = dict[tuple[int, int], str](), []
    for old, new in filter(lambda change: change[0].strip(), changes):
        found = list(re.finditer(_OUTSIDE_WORDS + re.escape(old) + _OUTSIDE_WORDS, prompt))
        if len(found) == 1 and all(end <= found[0].start() or found[0].end() <= start for start, end in places):
            places[found[0].span()] = new
        else:
            skipped.append(old)
    for (start, end), new in sorted(places.items(), reverse=True):
        prompt = prompt[:start] + new + prompt[end:]
    return _appended(prompt, ", ".join(new.strip(", ") for old, new in changes if not old.strip())), skipped


def follow_regions(prompt: str, before: Sequence[str], after: Sequence[str], renames: Mapping[str, str]) -> str:
    """The prompt, corrected where the regions' phrases going from `before` to `after` made it false or incomplete."""
    was, now, phrases = Counter(before), Counter(after), list(dict.fromkeys([*before, *after]))
    found = locate(prompt, phrases)
    done = {new for old, new in renames.items() if not found[old]}  # "a still life" names neither the old nor the new
    for phrase in phrases:
        others, spans = [other for other in phrases if other != phrase], {mention.span for mention in found[phrase]}
        # "Two circles" stands for both "red circle" and "blue circle".
        shared = any(mention.span in spans for other in others if now[other] for mention in found[other])
        if was[phrase] == now[phrase] or shared or (phrase in done and not spans):
            continue
        if spans and not now[phrase] and (new := renames.get(phrase)) and not found[new] and new not in done:
            prompt = recount(prompt, phrase, now[new], others, renamed=new)
            done.add(new)
        elif not now[phrase] or total(found[phrase]) == was[phrase]:  # a vague "cats" stays
            prompt = recount(prompt, phrase, now[phrase], others)
    return prompt


def recount(prompt: str, phrase: str, count: int, others: Sequence[str] = (), renamed: str | None = None) -> str:
    """The prompt with `count` of `phrase` in place of whatever it said of them. `others` are the other objects."""
    words = counted([re.sub(r"^(an?|the) ", "", renamed or phrase, flags=re.IGNORECASE)] * count)
    for number, mention in reversed(list(enumerate(locate(prompt, [phrase, *others])[phrase]))):
        start, end = mention.noun_phrase
        before, after = _QUANTITY.sub("", prompt[:start]), prompt[end:]
        if count and number == 0:
            return before + words + after
        joined = re.sub(r"(,|\band|\bwith)\s*$", "", before)
        prompt = _tidied(joined + after if joined != before else before + re.sub(r"^\s*(,|and\b)", "", after))
    return _appended(prompt, words)


def _appended(prompt: str, words: str) -> str:
    return ", ".join(filter(None, [prompt.rstrip(",. "), words])) if words else prompt


def _tidied(text: str) -> str:
    return re.sub(r"\s+([,.;!?])", r"\1", " ".join(text.split())).lstrip(",.; ").removeprefix("and ").rstrip(", ")
