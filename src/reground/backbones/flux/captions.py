"""A scene in FLUX.3's own format: a caption that cites each region, and then a JSON table of their boxes."""

import json
from collections import Counter, defaultdict

from reground.backbones.flux.text import as_read
from reground.spec.mentions import complete, locate
from reground.spec.phrases import head
from reground.spec.scene import Scene

GRID = 1000


def caption_with_boxes(scene: Scene) -> str:
    """Such as `A fox <fox_1> on snow. [{"id": "fox_1", "bbox": [400, 100, 900, 550], "desc": "fox"}]`."""
    phrases = [as_read(region.phrase) for region in scene.regions]
    caption = complete(as_read(scene.prompt), phrases)[0]
    mentions = locate(caption, phrases)
    rows, citations, nouns, cited = [], defaultdict[int, str](str), Counter[str](), Counter[str]()
    for (x0, y0, x1, y1), phrase in sorted(zip(scene.boxes, phrases, strict=True)):  # ids count from the left
        noun = (head(phrase) or ("object",))[-1]
        nouns[noun] += 1
        rows.append({"id": f"{noun}_{nouns[noun]}", "bbox": _on_grid((y0, x0), (y1, x1)), "desc": phrase})
        # "two cats" cites two regions, and "a cat and a cat" one each.
        places = [
            m.span[1] for m in mentions[phrase] if not m.refers_back for _ in range(min(m.count or 1, len(phrases)))
        ]
        citations[places[min(cited[phrase], len(places) - 1)]] += f" <{rows[-1]['id']}>"
        cited[phrase] += 1
    for place in sorted(citations, reverse=True):
        caption = caption[:place] + citations[place] + caption[place:]
    return f"{caption} {json.dumps(rows, ensure_ascii=False)}"


def _on_grid(start: tuple[float, float], end: tuple[float, float]) -> list[int]:
    """Whole numbers, at least one apart."""
    first = [min(round(GRID * corner), GRID - 1) for corner in start]
    return first + [max(round(GRID * corner), low + 1) for corner, low in zip(end, first, strict=True)]
