"""Checkpoints in one file, under Stability AI's original names. diffusers renames the tensors."""

import re
from pathlib import Path
from typing import Any

import torch

from reground.backbones.unet.original_names import original_layers
from reground.errors import ModelError
from reground.weights.tensors import Tensors, empty_like, empty_module, fill, read_tensors, reading

SD1_CONFIG = "stable-diffusion-v1-5/stable-diffusion-v1-5"
SDXL_CONFIG = "stabilityai/stable-diffusion-xl-base-1.0"

# Where each family keeps the text encoders that diffusers has in these folders
_OPEN_CLIP = {"text_encoder": "cond_stage_model.model.", "text_encoder_2": "conditioner.embedders.1.model."}
_MARKS: dict[str, dict[str, Any]] = {
    "v_pred": {"prediction_type": "v_prediction"},
    "ztsnr": {"rescale_betas_zero_snr": True, "timestep_spacing": "trailing", "_class_name": "DDIMScheduler"},
}
_EDM_MARKS = {"edm_mean": "Playground 2.5", "edm_vpred.sigma_max": "CosXL"}
# The convolutions that read a control image, in order, under either naming
_HINT_LAYERS = [f"input_hint_block.{2 * number}.weight" for number in range(10)] + [
    f"controlnet_cond_embedding.{name}.weight" for name in ("conv_in", *(f"blocks.{n}" for n in range(8)), "conv_out")
]
_OLD_ATTENTION = {".query.": ".to_q.", ".key.": ".to_k.", ".value.": ".to_v.", ".proj_attn.": ".to_out.0."}


def edm_refusal(finding: str) -> ModelError:
    return ModelError(
        f"{finding}, and was trained on EDM's noise levels, which are not supported. "
        "Use an ordinary SD 1.x, SD 2 or SDXL checkpoint.",
        "model",
    )


class SingleFile:
    def __init__(self, path: Path) -> None:
        self.path, self._tensors = path, read_tensors(path)

    def default_config(self) -> str:
        """A model in diffusers' format that has the configs, tokenizer and safety checker that the file lacks."""
        entry = self._tensors.get("model.diffusion_model.input_blocks.0.0.weight")
        if entry is not None and entry.shape[1] != 4:
            raise ModelError(
                f"{self.path} takes {entry.shape[1]} input channels, like Stable Diffusion's own inpainting models. "
                "Use an ordinary checkpoint: any can paint into a picture."
            )
        if self._has(_OPEN_CLIP["text_encoder_2"]):
            return SDXL_CONFIG
        if self._has("cond_stage_model.transformer."):
            return SD1_CONFIG
        if self._has(_OPEN_CLIP["text_encoder"]):
            raise ModelError(
                f"{self.path} is of the SD 2 family, and does not say whether it predicts noise or velocity. "
                "Name the model that it was tuned from.",
                "config",
            )
        raise ModelError(
            f"{self.path} is not a whole SD 1.x, SD 2 or SDXL checkpoint. "
            "If it is one part of a model, load it as the grounding, a LoRA or the VAE."
        )

    def schedule(self) -> dict[str, Any]:
        """What the file says about its noise schedule, by the marker tensors that trainers add."""
        return {key: value for mark in _MARKS if mark in self._tensors for key, value in _MARKS[mark].items()}

    def check_schedule(self) -> None:
        for mark, family in _EDM_MARKS.items():
            if mark in self._tensors:
                raise edm_refusal(f"{self.path} is a {family} model")

    def load(self, kind: Any, folder: Path, device: torch.device, dtype: torch.dtype) -> Any:
        """The component whose config is in `folder`."""
        from diffusers.loaders import single_file_utils as names  # slow to import

        module, part = empty_module(kind, folder), folder.name
        with reading(f"the {part} of {self.path} by the config in {folder}"):
            if part == "unet":
                tensors = names.convert_ldm_unet_checkpoint(dict(self._tensors), module.config)
                tensors |= self._under("model.diffusion_model.", "position_net.")
            elif part == "vae":
                tensors = self._vae(module, names)
            elif self._has(_OPEN_CLIP[part]):
                tensors = self._open_clip(module, names, _OPEN_CLIP[part])
            else:
                tensors = names.convert_ldm_clip_checkpoint(self._tensors)
        if part.startswith("text_encoder"):
            tensors = _named_as_in(module, tensors)
        return fill(module, tensors, f"The {part} of {self.path}", device, dtype)

    def controlnet(self, unet: Any, device: torch.device, dtype: torch.dtype) -> Any:
        """A ControlNet's file has no config: it has the shape of the U-Net that it controls."""
        from diffusers import ControlNetModel

        tensors = {name.removeprefix("control_model."): tensor for name, tensor in self._tensors.items()}
        hint = [tensors[name] for name in _HINT_LAYERS if name in tensors]
        if not hint:
            raise ModelError(f"{self.path} is not a ControlNet. Give one, as a file or a folder.", "controlnet")
        inputs, widths = unet.config["out_channels"], [weight.shape[1] for weight in hint[1::2]]
        module = empty_like(ControlNetModel, unet, in_channels=inputs, conditioning_embedding_out_channels=widths)
        ours = {layer: name for name, layer in module.named_modules()}
        renamed = {
            f"{original}.{role}": f"{ours[layer]}.{role}"
            for original, layer in original_layers(module).items()
            for role in ("weight", "bias")
        }
        tensors = {renamed.get(name, name): tensor for name, tensor in tensors.items()}
        return fill(module, tensors, f"The ControlNet {self.path}", device, dtype)

    def _vae(self, module: Any, names: Any) -> Tensors:
        if self._has("decoder.mid_block."):  # a VAE of its own, already under diffusers' names
            old = re.compile("|".join(map(re.escape, _OLD_ATTENTION)))
            return {old.sub(lambda part: _OLD_ATTENTION[part[0]], key): value for key, value in self._tensors.items()}
        return names.convert_ldm_vae_checkpoint(self._tensors, module.config)

    def _open_clip(self, module: Any, names: Any, prefix: str) -> Tensors:
        tensors = names.convert_open_clip_checkpoint(module, self._tensors, prefix)
        # As a linear layer's weight, and so not transposed as OpenCLIP's own `text_projection` is
        tensors |= self._under(prefix, "text_projection.weight")
        # SD 2 reads the last layer but one, and diffusers' config leaves the last one out.
        return {
            name: tensor
            for name, tensor in tensors.items()
            if f".layers.{module.config.num_hidden_layers}." not in name
        }

    def _has(self, prefix: str) -> bool:
        return any(name.startswith(prefix) for name in self._tensors)

    def _under(self, prefix: str, start: str) -> Tensors:
        return {
            name.removeprefix(prefix): tensor
            for name, tensor in self._tensors.items()
            if name.startswith(prefix + start)
        }


def _named_as_in(encoder: Any, tensors: Tensors) -> Tensors:
    """Files and transformers' classes differ in a `text_model.` prefix, and in parts that only CLIP's training used."""
    names = {name.removeprefix("text_model."): name for name in encoder.state_dict()}
    bare = {name.removeprefix("text_model."): tensor for name, tensor in tensors.items()}
    spare = {"embeddings.position_ids", "text_projection.weight", "text_projection", "logit_scale"} - names.keys()
    return {names.get(name, name): tensor for name, tensor in bare.items() if name not in spare}
