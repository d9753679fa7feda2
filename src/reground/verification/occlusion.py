"""Finding an object that nearer ones hide in part."""

from collections.abc import Sequence

from PIL import Image

from reground.spec.boxes import Box, in_fractions, in_pixels, iou, shared_area
from reground.verification.detection import Detection, Detector, is_unnamed, part_labels
from reground.verification.matching import LEAST_IOU, share_inside
from reground.verification.report import RegionReport

LEAST_HIDDEN = 0.1  # with less of its box hidden, an object must be found whole
MUCH_HIDDEN = 1 / 3  # with more, what shows may be too little to recognise
MOST_HIDDEN = 0.75  # with more, nothing need show
LEAST_INSIDE = 0.7  # of a piece, in its object's box
_GRID = (128, 128)


def find_hidden(
    report: RegionReport, box: Box, nearer: Sequence[Box], candidates: Sequence[Detection], detector: Detector
) -> tuple[RegionReport, list[Detection]]:
    """The region's report, given that the `nearer` boxes may hide it, and the candidates that are its pieces."""
    hidden, visible = _visibility(box, nearer)
    if hidden < LEAST_HIDDEN:
        return report, []
    whole, parts = detector.labels_for(report.phrase), part_labels(detector, report.phrase)
    pieces = [found for found in candidates if found.label in parts and share_inside(found.box, box) >= LEAST_INSIDE]
    if report.found:
        return report, pieces
    # The arms of a cross may each look like a square, but one clean square is no cross.
    if len(pieces) > 1 or any(found.label in whole or is_unnamed(detector, found) for found in pieces):
        x0, y0, x1, y1 = zip(*(piece.box for piece in pieces), strict=True)
        hull, best = (min(x0), min(y0), max(x1), max(y1)), max(pieces, key=lambda found: found.label in whole)
        if (overlap := max(iou(hull, box), iou(hull, visible))) >= LEAST_IOU:
            return RegionReport(report.phrase, True, overlap, best.score, best.label, hull), pieces
    if hidden > (MUCH_HIDDEN if pieces else MOST_HIDDEN):
        return RegionReport(report.phrase, None), pieces
    return report, []


def _visibility(box: Box, nearer: Sequence[Box]) -> tuple[float, Box]:
    """The share of a box that is hidden, and the bounds of the rest."""
    if not any(shared_area(box, other) for other in nearer):
        return 0.0, box
    visible = Image.new("1", _GRID)
    visible.paste(1, _cells(box))
    cells = sum(visible.histogram()[1:])
    for other in nearer:
        visible.paste(0, _cells(other))
    left, bounds = sum(visible.histogram()[1:]), visible.getbbox()
    return 1 - left / max(1, cells), in_fractions(bounds, _GRID) if bounds else box


def _cells(box: Box) -> tuple[int, int, int, int]:
    x0, y0, x1, y1 = map(round, in_pixels(box, _GRID))
    return x0, y0, x1, y1
