"""Putting a U-Net backbone together from a checkpoint and what is added to it."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import diffusers
import torch
import transformers
from diffusers import AutoencoderKL, UNet2DConditionModel

from reground.backbones.autoencoder import Autoencoder
from reground.backbones.defaults import ModelDefaults, read_defaults
from reground.backbones.unet import attaching
from reground.backbones.unet.backbone import UNetBackbone
from reground.backbones.unet.checkpoint import UNetCheckpoint, find_checkpoint
from reground.backbones.unet.controlnet import ControlNet
from reground.backbones.unet.embeddings import Embeddings, add_embeddings, read_embeddings
from reground.backbones.unet.lora import merge_lora
from reground.backbones.unet.network import UNet, unsupported_features
from reground.backbones.unet.references import ReferenceEncoder
from reground.backbones.unet.single_file import SingleFile
from reground.backbones.unet.text import TextEncoder, TwinTextEncoder
from reground.errors import ModelError
from reground.spec.settings import Settings
from reground.spec.source import DEFAULT_GROUNDING, NO_GROUNDING, ModelSource, split_weight
from reground.weights.devices import choose_device, choose_dtype
from reground.weights.hub import find_file, find_folder, names_a_file
from reground.weights.offloading import enable_offloading
from reground.weights.tensors import load_component, read_config

if TYPE_CHECKING:
    from reground.backbones.safety import SafetyChecker

SAFETY_PARTS = ("safety_checker", "feature_extractor")
REFERENCE_PARTS = ("image_encoder", "image_project", "processor")
SDXL_SETTINGS = Settings(cfg=5)
LCM_STEPS = 4


# Weights made in inference mode could not take part in guidance.
@torch.inference_mode(False)
def load_unet_backbone(
    source: ModelSource, device: str | torch.device | None, safety_checker: bool, offload: bool, expect_regions: bool
) -> UNetBackbone:
    source, device = source.canonical(), choose_device(device)
    home = torch.device("cpu") if offload else device
    folder, file = find_checkpoint(source, SAFETY_PARTS if safety_checker else ())
    defaults = read_defaults(folder)
    checkpoint = UNetCheckpoint(folder, home, choose_dtype(source.dtype or defaults.dtype, device), file)
    source = source.replace(revision=checkpoint.commit or source.revision)
    defaults = _with_family_settings(defaults, checkpoint)

    unet, text = _load_unet(checkpoint), _load_text(checkpoint)
    text = _adapt(unet, text, source)
    unasked = expect_regions and not source.grounding and not hasattr(unet, "position_net") and attaching.is_sd1(unet)
    source = source.replace(grounding=DEFAULT_GROUNDING) if unasked else source
    if source.grounding == NO_GROUNDING:
        unet = attaching.rebuilt(unet, "default", {}, source.model)
    elif source.grounding:
        unet = attaching.attach_grounding(unet, source.grounding)
    attaching.check_gates(unet, source.grounding or source.model)

    has_checker = safety_checker and checkpoint.has("safety_checker")
    takes_references = unet.config["attention_type"] == "gated-text-image"
    model = UNetBackbone(
        source=source,
        text=text,
        unet=UNet(unet),
        vae=_load_vae(checkpoint, source.vae),
        schedule=checkpoint.schedule(),
        defaults=defaults,
        safety_check=_load_safety_checker(checkpoint) if has_checker else None,
        controlnet=_load_controlnet(source.controlnet, unet, home, checkpoint.dtype) if source.controlnet else None,
        references=_load_references(checkpoint, source.grounding) if takes_references else None,
        offload_device=device if offload else None,
    )
    if offload:
        enable_offloading(model.parts(), device)
    return model


def _with_family_settings(defaults: ModelDefaults, checkpoint: UNetCheckpoint) -> ModelDefaults:
    if checkpoint.schedule().get("_class_name") == "LCMScheduler":
        takes_scale = checkpoint.config("unet/config.json").get("time_cond_proj_dim")
        distilled = Settings(steps=LCM_STEPS) if takes_scale else Settings(steps=LCM_STEPS, cfg=1)
        defaults = defaults.replace(settings=defaults.settings.over(distilled))
    if checkpoint.has("text_encoder_2"):
        defaults = defaults.replace(settings=defaults.settings.over(SDXL_SETTINGS))
    return defaults


def _check_supported(folder: Path) -> dict[str, Any]:
    config = read_config(folder / "config.json")
    if features := unsupported_features(config):
        raise ModelError(f"{folder} has {features[0]}, which is not supported. Use an SD 1.x, SD 2 or SDXL model.")
    return config


def _load_unet(checkpoint: UNetCheckpoint) -> UNet2DConditionModel:
    folder = checkpoint.folder / "unet"
    config = _check_supported(folder)
    if bool(config.get("addition_embed_type")) != (checkpoint.has("text_encoder") and checkpoint.has("text_encoder_2")):
        raise ModelError(
            f"{folder} and its text encoders differ in SDXL's text_time input. Use a base model, not a refiner."
        )
    # The first GLIGEN uploads name their grounding layers with a key that diffusers ignores.
    gated = {"attention_type": "gated"} if config.get("use_gated_attention") else {}
    unet = checkpoint.load(UNet2DConditionModel, "unet", **gated)
    inputs, outputs = unet.config.in_channels, unet.config.out_channels
    if inputs not in (outputs, 2 * outputs + 1 if hasattr(unet, "position_net") else outputs):
        raise ModelError(
            f"{folder} takes {inputs} input channels, and is not GLIGEN's inpainting model. "
            "Use an ordinary checkpoint: any can paint into a picture."
        )
    return unet


def _load_text(checkpoint: UNetCheckpoint) -> TextEncoder:
    first = checkpoint.tokenizer("tokenizer"), checkpoint.load(transformers.CLIPTextModel, "text_encoder")
    if not checkpoint.has("text_encoder_2"):
        return TextEncoder(*first)
    encoder = checkpoint.load(transformers.CLIPTextModelWithProjection, "text_encoder_2")
    return TwinTextEncoder(
        *first,
        second=TextEncoder(checkpoint.tokenizer("tokenizer_2"), encoder),
        zeros_for_no_negative=checkpoint.config("model_index.json").get("force_zeros_for_empty_prompt", True),
    )


def _adapt(unet: UNet2DConditionModel, text: TextEncoder, source: ModelSource) -> TextEncoder:
    """Merge the LoRAs, and give the text encoder with every embedding."""
    embeddings: Embeddings = {}
    for lora in source.lora or ():
        embeddings |= merge_lora({"unet": unet, **text.modules}, *split_weight(lora))
    embeddings |= read_embeddings(source.embedding or ())
    ids = add_embeddings([*text.modules.values()], embeddings)
    if isinstance(text, TwinTextEncoder):
        text = replace(text, second=replace(text.second, embeddings=ids[1]))
    return replace(text, embeddings=ids[0])


def _load_vae(checkpoint: UNetCheckpoint, name: str | None) -> Autoencoder:
    config, device, dtype = checkpoint.config("vae/config.json"), checkpoint.device, checkpoint.dtype
    if name and not names_a_file(name):
        folder = find_folder(name, None, [".", "vae"])
        folder = folder / "vae" if (folder / "vae").is_dir() else folder
        original, config = config, read_config(folder / "config.json")
        if _latent_space(original) != _latent_space(config):
            raise ModelError(
                f"The VAE {name} has {_latent_space(config)}, and the model's has {_latent_space(original)}. "
                "Use one of its family."
            )
    if dtype == torch.float16 and checkpoint.has("text_encoder_2") and config.get("force_upcast", True):
        dtype = torch.float32  # SDXL's VAE overflows in float16
    if not name:
        return Autoencoder(replace(checkpoint, dtype=dtype).load(AutoencoderKL, "vae"))
    if names_a_file(name):
        return Autoencoder(SingleFile(find_file(name)).load(AutoencoderKL, checkpoint.folder / "vae", device, dtype))
    return Autoencoder(load_component(AutoencoderKL, folder, device, dtype))


def _latent_space(vae: dict[str, Any]) -> str:
    channels, levels = vae.get("latent_channels", 4), len(vae.get("block_out_channels", ()))
    return f"{channels} channels, {levels} levels and a scale of {vae.get('scaling_factor', 0.18215):g}"


def _load_controlnet(name: str, unet: UNet2DConditionModel, device: torch.device, dtype: torch.dtype) -> ControlNet:
    if names_a_file(name):
        return ControlNet(SingleFile(find_file(name)).controlnet(unet, device, dtype))
    folder = find_folder(name, None, ["."])
    _check_supported(folder)
    module = load_component(diffusers.ControlNetModel, folder, device, dtype)
    wanted = dict(unet.config, in_channels=unet.config["out_channels"])
    for key in ("block_out_channels", "layers_per_block", "cross_attention_dim", "in_channels"):
        ours, theirs = module.config[key], wanted[key]
        if torch.tensor(ours).tolist() != torch.tensor(theirs).tolist():
            raise ModelError(
                f"The ControlNet {name} has {key} = {ours}, and the model {theirs}. Use one of its family."
            )
    return ControlNet(module)


def _load_references(checkpoint: UNetCheckpoint, grounding: str | None) -> ReferenceEncoder | None:
    """From where the grounding layers came. A file of those alone grounds by text only."""
    if grounding:
        if names_a_file(grounding):
            return None
        checkpoint = replace(checkpoint, folder=find_folder(grounding, None, REFERENCE_PARTS), file=None)
    return ReferenceEncoder(
        checkpoint.image_processor("processor"),
        checkpoint.load(transformers.CLIPVisionModelWithProjection, "image_encoder"),
        checkpoint.load(diffusers.CLIPImageProjection, "image_project"),
    )


def _load_safety_checker(checkpoint: UNetCheckpoint) -> "SafetyChecker":
    # Importing it loads diffusers' pipelines, which a model without a checker can do without.
    from reground.backbones.safety import SafetyChecker, StableDiffusionSafetyChecker

    checker = checkpoint.load(StableDiffusionSafetyChecker, "safety_checker")
    return SafetyChecker(checker, checkpoint.image_processor("feature_extractor"))
