"""Segment Anything (Kirillov et al., 2023), prompted with boxes."""

from collections.abc import Iterator, Sequence

import torch
from PIL import Image
from transformers import SamModel

from reground.spec.boxes import Box
from reground.verification.segmentation import Mask, confined
from reground.weights.tensors import load_image_processor, load_pretrained


class Sam:
    def __init__(self, name: str, device: str | torch.device) -> None:
        self.name, self._model = name, load_pretrained(SamModel, name, torch.device(device))
        self._processor = load_image_processor(name)

    def __call__(self, image: Image.Image, boxes: Sequence[Box]) -> Iterator[Mask]:
        return map(confined, self.predict(image, boxes), boxes)

    @torch.no_grad()
    def predict(self, image: Image.Image, boxes: Sequence[Box]) -> Iterator[Mask]:
        """The model's masks as they are. One may be empty, or reach beyond its box."""
        if not boxes:
            return
        inputs, device = self._processor(image.convert("RGB"), return_tensors="pt"), self._model.device
        embeddings = self._model.get_image_embeddings(inputs.pixel_values.to(device))
        for box in boxes:
            corners = torch.tensor([[box]]) * inputs.reshaped_input_sizes[0].flip(0).repeat(2)
            output = self._model(image_embeddings=embeddings, input_boxes=corners.to(device), multimask_output=False)
            [masks] = self._processor.post_process_masks(
                output.pred_masks.cpu(), inputs.original_sizes, inputs.reshaped_input_sizes
            )
            yield masks[0, 0].numpy()
