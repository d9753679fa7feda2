"""The parts of a model, from a folder in diffusers' format, each loaded onto one device in one dtype."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer

from reground.weights.tensors import load_component, load_pretrained, read_config, reading


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    device: torch.device
    dtype: torch.dtype

    def config(self, name: str) -> dict[str, Any]:
        return read_config(self.folder / name)

    def load(self, kind: Any, part: str) -> Any:
        return load_component(kind, self.folder / part, self.device, self.dtype)

    def encoder(self, kind: Any, part: str) -> Any:
        """Without the language-model head that it may be stored with."""
        return load_pretrained(kind, str(self.folder / part), self.device, self.dtype)

    def tokenizer(self, part: str) -> Any:
        with reading(self.folder / part):
            return AutoTokenizer.from_pretrained(str(self.folder / part), trust_remote_code=False)
