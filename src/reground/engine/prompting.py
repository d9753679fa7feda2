"""Tying a scene's regions to the words of its prompt, as the `Layout` that methods work with."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import torch

from reground.methods.layout import Area, Binding, Group, Layout
from reground.spec.mentions import Mention, Span, complete, locate, total
from reground.spec.phrases import words_of
from reground.spec.prompts import blank, escape
from reground.spec.scene import Region, Scene

Mentions = dict[str, list[list[Mention]]]  # for each phrase: those in the prompt, then any that was appended


def find_phrases(prompt: str, regions: Sequence[Region], *, append: bool, grounded: bool) -> tuple[str, Mentions]:
    """The prompt, with `append` completed so that all words of the drawn regions reach the model, and their places."""
    drawn = list(dict.fromkeys(region.phrase for region in regions if region.action == "draw"))
    prompt = complete(prompt, drawn)[0] if append else prompt
    found = locate(prompt, [region.phrase for region in regions if region.phrase])
    mentions = {phrase: [places] for phrase, places in found.items()}
    for phrase in drawn if append else ():
        # Only its last word is there. Grounding layers say the rest, unless that word stands for different things.
        rivals = {words_of(other) for other in drawn if _spans(found[other]) == _spans(found[phrase])}
        if not found[phrase][0].whole and (len(rivals) > 1 or not grounded):
            prompt = f"{prompt.rstrip('., ')}, {phrase}"
            span = (len(prompt) - len(phrase), len(prompt))
            mentions[phrase].append([Mention(span, span, 1)])
    return prompt, mentions


def lay_out(scene: Scene, mentions: Mentions, token_spans: Sequence[Span], device: torch.device) -> Layout:
    """The scene's drawn regions must come first. Those that the prompt lacks make one group with no tokens."""
    areas = [Area(box, slot, region.mask, device, region.weight) for slot, (region, box) in enumerate(scene.placed)]
    grouped: dict[tuple[Span, ...], list[Area]] = defaultdict(list)
    named: dict[tuple[Mention, ...], list[Area]] = defaultdict(list)
    for region, area in zip(scene.regions, areas, strict=True):
        found = mentions.get(region.phrase, [])
        if region.action == "draw":
            grouped[_spans(found[-1])].append(area)
        for places in filter(None, found):
            named[tuple(places)].append(area)

    def tokens(spans: Sequence[Span]) -> list[int]:
        return [at for at, (start, end) in enumerate(token_spans) if any(start < b and a < end for a, b in spans)]

    def shown(areas: Iterable[Area]) -> list[Area]:
        return [area for area in areas if scene.regions[area.slot].action != "erase"]

    words = blank(scene.prompt)
    groups = [
        Group(tuple(tokens(spans)), tuple(members), escape(" ".join(words[slice(*spans[0])].split())) if spans else "")
        for spans, members in grouped.items()
    ]
    bindings = [
        Binding(tokens([mention.noun_phrase for mention in dealt]), shown(share))
        for places, members in named.items()
        if (total(places) or 0) <= sum(_count(scene.regions[area.slot].phrase) for area in members)
        for dealt, share in _deal(places, members)
    ]
    stack = shown(areas[index] for index in scene.depth_order)
    unbound = set(tokens([(0, len(scene.prompt))])).difference(*(binding.tokens for binding in bindings))
    return Layout(tuple(groups), tuple(bindings), tuple(stack), len(token_spans), tuple(sorted(unbound)))


def _deal(mentions: Sequence[Mention], areas: Sequence[Area]) -> Iterator[tuple[Sequence[Mention], Sequence[Area]]]:
    """Two boxes "cat" under "a black cat and a white cat" take one mention each, in order, so that both get drawn."""
    if total(mentions) != len(areas) or any(mention.refers_back for mention in mentions):
        yield mentions, areas
        return
    remaining = iter(areas)
    for mention in mentions:
        yield [mention], list(islice(remaining, mention.count))


def _spans(mentions: Iterable[Mention]) -> tuple[Span, ...]:
    return tuple(mention.span for mention in mentions)


def _count(phrase: str) -> float:
    """How many things one region holds: 2 for "two cats", and any number for "cats"."""
    return total(locate(phrase, [phrase])[phrase]) or float("inf")
