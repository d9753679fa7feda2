"""The pretrained models behind CLIP score, PickScore, TIFA and FID."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import AutoModel, AutoTokenizer, BlipForQuestionAnswering, CLIPModel

from reground.errors import ModelError
from reground.weights.tensors import load_image_processor, load_pretrained, load_processor


class Similarity:
    """A CLIP model, of which PickScore is one."""

    def __init__(self, name: str, device: torch.device) -> None:
        self._model, self._tokenizer = load_pretrained(CLIPModel, name, device), load_processor(AutoTokenizer, name)
        self._processor = load_image_processor(name)

    @torch.no_grad()
    def __call__(self, image: Image.Image, prompt: str) -> tuple[float, float]:
        """The cosine of the two embeddings, and the model's logit."""
        length, device = self._model.config.text_config.max_position_embeddings, self._model.device
        text = self._tokenizer([prompt], truncation=True, max_length=length, return_tensors="pt")
        output = self._model(**text.to(device), **self._processor(image, return_tensors="pt").to(device))
        return float((output.image_embeds * output.text_embeds).sum()), float(output.logits_per_image)


class Answerer:
    """BLIP answers freely, and a sentence encoder picks the closest choice."""

    def __init__(self, name: str, encoder: str, device: torch.device) -> None:
        self._model = load_pretrained(BlipForQuestionAnswering, name, device)
        self._tokenizer, self._processor = load_processor(AutoTokenizer, name), load_image_processor(name)
        self._encoder = load_pretrained(AutoModel, encoder, device)
        self._encoder_tokenizer = load_processor(AutoTokenizer, encoder)

    @torch.no_grad()
    def __call__(self, image: Image.Image, question: str, choices: Sequence[str]) -> str:
        ids = self._tokenizer(question, return_tensors="pt").input_ids.to(self._model.device)
        pixels = self._processor(image, return_tensors="pt").pixel_values.to(self._model.device)
        answer = self._model.generate(input_ids=ids, pixel_values=pixels, max_new_tokens=20)
        return self.closest(self._tokenizer.decode(answer[0], skip_special_tokens=True), choices)

    @torch.no_grad()
    def closest(self, answer: str, choices: Sequence[str]) -> str:
        if answer in choices:
            return answer
        text = self._encoder_tokenizer([answer, *choices], padding=True, return_tensors="pt").to(self._encoder.device)
        pooled = (self._encoder(**text).last_hidden_state * text.attention_mask[..., None]).sum(1)
        return choices[int(torch.cosine_similarity(pooled[:1], pooled[1:]).argmax())]


class Inception:
    """The 2015 Inception-v3 features that FID is defined on. `name` is "inception", or a file of those weights."""

    def __init__(self, name: str, device: torch.device) -> None:
        try:
            from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3
        except ImportError:
            raise ModelError('FID needs the "vision" extra: pip install ".[vision]"') from None
        try:
            if name != "inception":
                torch.load(name, weights_only=True)  # the library would unpickle anything
            weights = None if name == "inception" else str(Path(name))
            self._model: Any = FeatureExtractorInceptionV3("inception-v3-compat", ["2048"], weights, verbose=False)
        except Exception as error:
            raise ModelError(
                f"Cannot load the Inception weights for FID: {error}. Name a copy as fid=FILE.", "judge"
            ) from error
        self._model, self._device = self._model.to(device), device

    @torch.no_grad()
    def __call__(self, image: Image.Image) -> list[float]:
        pixels = torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1)
        return self._model(pixels[None].to(self._device))[0][0].tolist()


def frechet_distance(a: Sequence[Sequence[float]], b: Sequence[Sequence[float]]) -> float:
    """The trace of the matrix root is a sum of singular values, which is quick with fewer images than features."""
    first, second = np.asarray(a), np.asarray(b)
    roots = [np.linalg.qr(x - x.mean(0), mode="r") / np.sqrt(len(x) - 1) for x in (first, second)]  # of the covariances
    spread = sum((root**2).sum() for root in roots) - 2 * np.linalg.norm(roots[0] @ roots[1].T, "nuc")
    return float(((first.mean(0) - second.mean(0)) ** 2).sum() + spread)
