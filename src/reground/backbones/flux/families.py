"""What differs between FLUX.1, FLUX.2 klein and FLUX.3 klein."""

from collections.abc import Mapping
from typing import Any, ClassVar

import diffusers
import torch
import torch.nn.functional as F
import transformers
from torch import Tensor

from reground.backbones.flux.autoencoder import BatchNormAutoencoder, PackedAutoencoder
from reground.backbones.flux.text import QwenEncoder, QwenVLEncoder, T5Encoder, TextEncoder
from reground.backbones.maps import Grid
from reground.spec.settings import Settings
from reground.weights.checkpoint import Checkpoint


class Family:
    title: ClassVar[str]
    encoder_type: ClassVar[str]  # the `model_type` of its first text encoder
    lora_loader: ClassVar[str]  # in diffusers.loaders
    # diffusers' FLUX.3 drops an attention mask. It reads boxes from its prompt instead.
    takes_masks: ClassVar[bool] = True

    def load_text(self, checkpoint: Checkpoint) -> TextEncoder:
        raise NotImplementedError

    def settings(self, transformer: Mapping[str, Any], index: Mapping[str, Any]) -> Settings:
        """Its pipeline's defaults, by the transformer's config and `model_index.json`."""
        raise NotImplementedError

    def load_vae(self, checkpoint: Checkpoint) -> PackedAutoencoder:
        return BatchNormAutoencoder(checkpoint.load(diffusers.AutoencoderKLFlux2, "vae"))

    def load_schedule(self, checkpoint: Checkpoint) -> dict[str, Any]:
        return checkpoint.config("scheduler/scheduler_config.json")

    def mu(self, schedule: Mapping[str, Any], tokens: int, steps: int) -> float:
        """The log of the shift, for a schedule that lets it depend on the image."""
        few, many = 8.73809524e-5 * tokens + 1.89833333, 1.6927e-4 * tokens + 0.45666666
        return many if tokens > 4300 else few + (many - few) * (steps - 10) / 190

    def arrange_noise(self, noise: Tensor) -> Tensor:
        """The same random numbers, where its pipeline puts them."""
        return noise

    def image_ids(self, grid: Grid) -> Tensor:
        return F.pad(torch.cartesian_prod(*map(torch.arange, grid)), (1, 1)).float()

    def text_ids(self, positions: Tensor) -> Tensor:
        return F.pad(positions[:, None], (3, 0)).float()

    def inputs(
        self, config: Mapping[str, Any], pooled: Tensor | None, guidance: Tensor, target: Tensor
    ) -> dict[str, Any]:
        """Those of the further inputs that its transformer takes. `target` is the next step's noise level."""
        return {}


class Flux2(Family):
    title, encoder_type, lora_loader = "FLUX.2 klein", "qwen3", "Flux2LoraLoaderMixin"

    def load_text(self, checkpoint: Checkpoint) -> TextEncoder:
        encoder = checkpoint.encoder(transformers.Qwen3Model, "text_encoder")
        return QwenEncoder(checkpoint.tokenizer("tokenizer"), encoder)

    def settings(self, transformer: Mapping[str, Any], index: Mapping[str, Any]) -> Settings:
        return Settings(steps=4, cfg=1) if index.get("is_distilled") else Settings(steps=50, cfg=4)


class Flux3(Family):
    title, encoder_type, lora_loader = "FLUX.3 klein", "qwen3_vl", "Flux3LoraLoaderMixin"
    takes_masks = False

    def load_text(self, checkpoint: Checkpoint) -> TextEncoder:
        encoder = checkpoint.encoder(transformers.Qwen3VLModel, "text_encoder")
        return QwenVLEncoder(checkpoint.tokenizer("tokenizer"), encoder.language_model)

    def settings(self, transformer: Mapping[str, Any], index: Mapping[str, Any]) -> Settings:
        return Settings(steps=16, cfg=1) if transformer.get("flow_map") else Settings(steps=50, cfg=3.5)

    def load_schedule(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """A modular pipeline need not save its scheduler."""
        return super().load_schedule(checkpoint) if (checkpoint.folder / "scheduler").is_dir() else {"shift": 6.93}

    def image_ids(self, grid: Grid) -> Tensor:
        return super().image_ids(grid) / 2

    def inputs(
        self, config: Mapping[str, Any], pooled: Tensor | None, guidance: Tensor, target: Tensor
    ) -> dict[str, Any]:
        return {"target_timestep": target if config["flow_map"] else None}


class Flux1(Family):
    title, encoder_type, lora_loader = "FLUX.1", "clip_text_model", "FluxLoraLoaderMixin"

    def load_text(self, checkpoint: Checkpoint) -> TextEncoder:
        return T5Encoder(
            checkpoint.tokenizer("tokenizer_2"),
            checkpoint.encoder(transformers.T5EncoderModel, "text_encoder_2"),
            checkpoint.tokenizer("tokenizer"),
            checkpoint.encoder(transformers.CLIPTextModel, "text_encoder"),
        )

    def settings(self, transformer: Mapping[str, Any], index: Mapping[str, Any]) -> Settings:
        return Settings(steps=28 if transformer.get("guidance_embeds") else 4, cfg=1)

    def load_vae(self, checkpoint: Checkpoint) -> PackedAutoencoder:
        return PackedAutoencoder(checkpoint.load(diffusers.AutoencoderKL, "vae"))

    def mu(self, schedule: Mapping[str, Any], tokens: int, steps: int) -> float:
        share = (tokens - schedule["base_image_seq_len"]) / (
            schedule["max_image_seq_len"] - schedule["base_image_seq_len"]
        )
        return schedule["base_shift"] + share * (schedule["max_shift"] - schedule["base_shift"])

    def arrange_noise(self, noise: Tensor) -> Tensor:
        images, channels, rows, columns = noise.shape
        return F.pixel_unshuffle(noise.reshape(images, channels // 4, 2 * rows, 2 * columns), 2)

    def image_ids(self, grid: Grid) -> Tensor:
        return super().image_ids(grid)[:, :3]

    def text_ids(self, positions: Tensor) -> Tensor:
        return torch.zeros(len(positions), 3)

    def inputs(
        self, config: Mapping[str, Any], pooled: Tensor | None, guidance: Tensor, target: Tensor
    ) -> dict[str, Any]:
        return {"pooled_projections": pooled, "guidance": guidance if config["guidance_embeds"] else None}


# By the transformer's class in diffusers.
FAMILIES = {"Flux2Transformer2DModel": Flux2(), "Flux3Transformer2DModel": Flux3(), "FluxTransformer2DModel": Flux1()}
