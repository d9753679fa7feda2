"""Textual inversions: new words, each a few vectors in the text encoders' tables of tokens."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from reground.errors import ModelError
from reground.weights.hub import find_file_or_usual, names_a_file
from reground.weights.tensors import Tensors, read_tensors

Embeddings = dict[str, list[Tensor]]  # by word in lower case, one (vectors, channels) for each text encoder

_USUAL_FILES = ("learned_embeds.safetensors", "learned_embeds.bin")
_AUTOMATIC1111_KEYS = (("clip_l", "clip_g"), ("string_to_param.*",), ("emb_params",))
_FAMILIES = {(768,): "SD 1.x", (1024,): "SD 2", (768, 1280): "SDXL"}


def read_embeddings(names: Sequence[str]) -> Embeddings:
    embeddings: Embeddings = {}
    for name in dict.fromkeys(names):
        words = _read(name)
        if (word := next(iter(words))) in embeddings:
            raise ModelError(f"{name} is a second embedding with the word {word}. Rename one of them.", "embedding")
        embeddings = words | embeddings | {word: words[word]}
    return embeddings


def _read(name: str) -> Embeddings:
    """Its word is the name of its file or folder. diffusers' files also hold the word that they were trained as."""
    tensors, path = read_tensors(find_file_or_usual(name, _USUAL_FILES)), Path(name)
    word = path.parent.name if path.name in _USUAL_FILES else path.stem if names_a_file(name) else path.name
    if vectors := _vectors(tensors):
        return {word.lower(): vectors}
    if len(tensors) != 1:
        raise ModelError(
            f"{name} is not a textual inversion. If it is a LoRA or another part of a model, load it as that.",
            "embedding",
        )
    return {spelling.lower(): [*tensors.values()] for spelling in (word, *tensors)}


def bundled_embeddings(tensors: Tensors) -> Embeddings:
    """From a LoRA's tensors WORD.KEY."""
    ends = [f".{keys[0]}" for keys in _AUTOMATIC1111_KEYS]
    words = [key.removesuffix(end) for key in tensors for end in ends if key.endswith(end)]
    return {word.lower(): _vectors(tensors, f"{word}.") for word in words}


def _vectors(tensors: Tensors, prefix: str = "") -> list[Tensor]:
    for keys in _AUTOMATIC1111_KEYS:
        if prefix + keys[0] in tensors:
            return [tensors[prefix + key] for key in keys if prefix + key in tensors]
    return []


def add_embeddings(encoders: Sequence[Any], embeddings: Embeddings) -> list[dict[str, range]]:
    """Append the vectors to each encoder's table, and give each encoder's new token ids by word."""
    ours = tuple(encoder.config.hidden_size for encoder in encoders)
    for word, vectors in embeddings.items():
        if any(matrix.ndim not in (1, 2) or not matrix.numel() for matrix in vectors):
            raise ModelError(f"The embedding {word} holds no list of vectors. Get its file again.", "embedding")
        theirs = tuple(matrix.shape[-1] for matrix in vectors)
        if theirs != ours or len({matrix.shape[:-1] for matrix in vectors}) > 1:
            raise ModelError(
                f"The embedding {word} is for {_family(theirs)}, and the model is {_family(ours)}. "
                "Use one made for the model's family.",
                "embedding",
            )
    return [
        _extend(encoder, {word: torch.atleast_2d(vectors[index]) for word, vectors in embeddings.items()})
        for index, encoder in enumerate(encoders)
    ]


def _extend(encoder: Any, matrices: Mapping[str, Tensor]) -> dict[str, range]:
    table, ids = encoder.get_input_embeddings().weight, {}
    end = len(table)
    for word, matrix in matrices.items():
        ids[word] = range(end, end := end + len(matrix))
    if matrices:
        rows = torch.cat([table, *(matrix.to(table) for matrix in matrices.values())])
        encoder.set_input_embeddings(nn.Embedding.from_pretrained(rows))
    return ids


def _family(widths: tuple[int, ...]) -> str:
    return _FAMILIES.get(widths, f"one with text of width {' + '.join(map(str, widths))}")
