"""Detectors from transformers: with fixed classes, such as DETR, or with any words, such as OWLv2."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from transformers import AutoConfig, AutoModelForObjectDetection, AutoTokenizer, Owlv2ForObjectDetection

from reground.errors import ModelError
from reground.spec.boxes import iou
from reground.spec.phrases import class_of
from reground.verification.detection import Detection
from reground.weights.tensors import load_image_processor, load_pretrained, load_processor

LEAST_SCORE = 0.05
DUPLICATE_IOU = 0.5


def load_pretrained_detector(name: str, device: torch.device) -> "FixedDetector | OpenDetector":
    kind = load_processor(AutoConfig, name).model_type
    if kind in ("owlvit", "grounding-dino"):
        raise ModelError(f"{name} is a {kind} model, which is not supported. For open vocabulary, use OWLv2.")
    return OpenDetector(name, device) if kind == "owlv2" else FixedDetector(name, device)


class FixedDetector:
    """It checks the class of a phrase's main noun: "a red car on a road" is a "car" of any colour."""

    threshold = 0.5

    def __init__(self, name: str, device: torch.device) -> None:
        self.name, self._model = name, load_pretrained(AutoModelForObjectDetection, name, device)
        self._processor = load_image_processor(name)
        self._labels: dict[int, str] = {index: label.lower() for index, label in self._model.config.id2label.items()}

    def labels_for(self, phrase: str) -> frozenset[str]:
        label = class_of(phrase, [label for label in self._labels.values() if label != "n/a"])
        return frozenset([label] if label else [])

    @torch.no_grad()
    def __call__(self, image: Image.Image, phrases: Sequence[str] = ()) -> list[Detection]:
        output = self._model(**self._processor(image.convert("RGB"), return_tensors="pt").to(self._model.device))
        [found] = self._processor.post_process_object_detection(output, LEAST_SCORE, target_sizes=[(1, 1)])
        return _detections([self._labels[index] for index in found["labels"].tolist()], found["boxes"], found["scores"])


class OpenDetector:
    """Each box gets the one phrase that fits it best, so it can report only objects that the scene names."""

    threshold = 0.2

    def __init__(self, name: str, device: torch.device) -> None:
        self.name, self._model = name, load_pretrained(Owlv2ForObjectDetection, name, device)
        self._processor = load_image_processor(name)
        self._tokenizer = load_processor(AutoTokenizer, name)
        self._length = self._model.config.text_config.max_position_embeddings

    def labels_for(self, phrase: str) -> frozenset[str]:
        label = re.sub(r"^(an?|the) ", "", " ".join(phrase.lower().split()))
        return frozenset([label] if len(self._tokenizer(label, verbose=False).input_ids) <= self._length else [])

    @torch.no_grad()
    def __call__(self, image: Image.Image, phrases: Sequence[str]) -> list[Detection]:
        labels = sorted({label for phrase in phrases for label in self.labels_for(phrase)})
        if not labels:
            return []
        text = self._tokenizer(labels, padding="max_length", max_length=self._length, return_tensors="pt")
        pixels = self._processor(image.convert("RGB"), return_tensors="pt")
        output = self._model(**text.to(self._model.device), **pixels.to(self._model.device))
        scores, best = output.logits[0].sigmoid().max(-1)
        centres, sides = output.pred_boxes[0].chunk(2, -1)
        # The boxes are fractions of the image padded to a square, below and on the right.
        boxes = (
            torch.cat([centres - sides / 2, centres + sides / 2], -1)
            * max(image.size)
            / centres.new_tensor(image.size * 2)
        )
        kept: list[Detection] = []
        for found in _detections([labels[index] for index in best.tolist()], boxes, scores):
            if all(found.label != other.label or iou(found.box, other.box) < DUPLICATE_IOU for other in kept):
                kept.append(found)
        return kept


def _detections(labels: Sequence[str], boxes: Any, scores: Any) -> list[Detection]:
    """Best first."""
    rows = zip(labels, boxes.clamp(0, 1).tolist(), scores.tolist(), strict=True)
    found = [Detection(label, tuple(box), score) for label, box, score in rows if score >= LEAST_SCORE]
    return sorted(found, key=lambda detection: -detection.score)
