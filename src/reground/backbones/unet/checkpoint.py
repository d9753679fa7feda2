"""The parts of one checkpoint, from a folder in diffusers' format or from a single file."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from transformers import CLIPTokenizer

from reground.backbones.unet.single_file import SingleFile, edm_refusal
from reground.errors import InputError, ModelError
from reground.spec.source import ModelSource
from reground.weights.hub import commit_of, find_file, find_folder, names_a_file
from reground.weights.tensors import load_component, load_lean, read_config, reading

MAIN_PARTS = ("unet", "vae", "text_encoder", "text_encoder_2")  # what a single file holds
SIDE_PARTS = ("tokenizer", "tokenizer_2", "scheduler", "image_encoder", "image_project", "processor")


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    file: SingleFile | None = None  # its tensors stand in for the folder's main parts

    @classmethod
    def open(cls, source: ModelSource, more_parts: Collection[str] = ()) -> Self:
        parts = (*SIDE_PARTS, *more_parts)
        if not names_a_file(source.model):
            if source.config:
                raise InputError(
                    f"A config is for a single file, and {source.model} has its own. Leave it out.", "config"
                )
            # Before the weights are downloaded
            scheduler = cls(find_folder(source.model, source.revision, (), configs_of=["scheduler"])).schedule()
            if scheduler.get("_class_name", "").startswith("EDM"):
                raise edm_refusal(f"{source.model} has an {scheduler['_class_name']}, like Playground 2.5 and CosXL")
            return cls(find_folder(source.model, source.revision, (*MAIN_PARTS, *parts)))
        file = SingleFile(find_file(source.model, source.revision))
        file.check_schedule()
        return cls(find_folder(source.config or file.default_config(), None, parts, configs_of=MAIN_PARTS), file)

    @property
    def commit(self) -> str | None:
        return commit_of(self.file.path if self.file else self.folder)

    def has(self, part: str) -> bool:
        return bool((self.config("model_index.json").get(part) or [None])[0])

    def config(self, name: str) -> dict[str, Any]:
        return read_config(self.folder / name)

    def schedule(self) -> dict[str, Any]:
        return self.config("scheduler/scheduler_config.json") | (self.file.schedule() if self.file else {})

    def load(self, kind: Any, part: str, device: torch.device, dtype: torch.dtype, **config: Any) -> Any:
        if self.file and part in MAIN_PARTS:
            return self.file.load(kind, self.folder / part, device, dtype)
        if part == "unet":
            return load_lean(kind, self.folder / part, device, dtype, **config)
        return load_component(kind, self.folder / part, device, dtype)

    def tokenizer(self, part: str) -> CLIPTokenizer:
        with reading(self.folder / part):
            tokenizer = CLIPTokenizer.from_pretrained(str(self.folder / part), split_special_tokens=True)
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise ModelError(f"{self.folder / part} has no vocabulary. Get the checkpoint again.")
        return tokenizer

    def image_processor(self, part: str) -> Any:
        from transformers import CLIPImageProcessorPil  # slow to import

        with reading(self.folder / part):
            return CLIPImageProcessorPil.from_pretrained(str(self.folder / part))
