"""Telling a copy too many from an object that the prompt asks for without a box."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from reground.spec import english
from reground.spec.mentions import locate, noun_phrases
from reground.spec.phrases import head, kinds, same_thing
from reground.verification.detection import Detection, Detector, has_open_vocabulary, is_unnamed, part_labels
from reground.verification.matching import best_pairs
from reground.verification.report import RegionReport


class _Quota(NamedTuple):
    """How many things a text asks for, or None for any number, and the names that the detector has for them."""

    names: list[str]
    number: int | None
    unboxed: bool = False  # no region is among them


def surplus_of(
    objects: Sequence[Detection], regions: Sequence[RegionReport], prompt: str, detector: Detector
) -> list[Detection]:
    """The copies of regions' things that the prompt has no room for. Regions go first, then the surest copies."""
    regions = [region for region in regions if region.action != "erase"]
    phrases = list(dict.fromkeys(region.phrase for region in regions))

    def fits(found: Detection, names: Sequence[str]) -> bool:
        """A malformed object is a copy of whatever it could have been."""
        if is_unnamed(detector, found):
            return any(found.label in part_labels(detector, name) for name in names)
        return found.label in _labels(names, detector)

    if not (copies := [found for found in objects if fits(found, phrases)]):
        return []
    quotas, mentions = list(_quotas(prompt, phrases, detector)), locate(prompt, phrases)
    for region in regions:
        if not any(mention.whole for mention in mentions[region.phrase]):
            quotas += _beyond_its_box(region.phrase, phrases, detector)
    unlimited = [name for quota in quotas if quota.number is None for name in quota.names]
    copies = [copy for copy in copies if not fits(copy, unlimited)]

    # A region outweighs all the copies, and prefers a place that fits what was found in it.
    weight, places = 2 * len(copies) + 1, []
    wanted = {phrase: _labels(_known_names(phrase, detector), detector) for phrase in phrases}
    for names, count, unboxed in quotas:
        labels = frozenset() if unboxed else _labels(names, detector)
        scores = [(1 + copy.score) * fits(copy, names) for copy in copies]
        scores += [weight * (bool(labels & wanted[region.phrase]) + (region.label in labels)) for region in regions]
        places += [scores] * min(count or 0, sum(map(bool, scores)))
    placed = best_pairs(places).values()
    return [copy for column, copy in enumerate(copies) if column not in placed]


def _beyond_its_box(phrase: str, phrases: Sequence[str], detector: Detector) -> Iterator[_Quota]:
    """What a phrase asks for besides its one object, as "cats" and "man with a dog" do."""
    for at, (names, count, _) in enumerate(_quotas(phrase, phrases, detector)):
        if at or (count is None and any(map(english.looks_plural, head(phrase)[-1:]))):
            yield _Quota(names, count, unboxed=True)
        elif count:
            yield _Quota(names, count - 1, unboxed=True)


def _quotas(text: str, phrases: Sequence[str], detector: Detector) -> Iterator[_Quota]:
    for mention in noun_phrases(text):
        if mention.refers_back:
            continue
        thing, count = text[slice(*mention.noun_phrase)], mention.count
        names, noun = _known_names(thing, detector), _noun(thing)
        if any(english.same_noun(noun, word) for word in english.PEOPLE | english.GROUPS_OF_PEOPLE):
            names, noun, count = [*names, "person"], "person", None if noun in english.GROUPS_OF_PEOPLE else count
        if has_open_vocabulary(detector):
            # Asked only about a "black cat", it gives a white cat that label too.
            names += [phrase for phrase in phrases if same_thing(_noun(phrase), noun)]
        yield _Quota(names, count)


def _noun(phrase: str) -> str:
    return english.usual_name([phrase, *kinds(phrase)][-1])


def _known_names(thing: str, detector: Detector) -> list[str]:
    """The most exact names that the detector knows: "red circle" for "big red circles"."""
    for name in (thing, *kinds(thing)):
        rest, space, noun = name.casefold().rpartition(" ")
        forms = (rest + space + form for form in (noun, *english.singulars(noun)))
        if known := list(filter(detector.labels_for, forms)):
            return known
    return []


def _labels(names: Sequence[str], detector: Detector) -> frozenset[str]:
    return frozenset().union(*map(detector.labels_for, names))
