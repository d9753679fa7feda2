"""Finding the layers of a U-Net and its text encoders by any of the names that LoRA trainers give them."""

import re
from collections.abc import Mapping
from typing import Any

from reground.backbones.unet.embeddings import Embeddings, bundled_embeddings
from reground.backbones.unet.original_names import original_layers
from reground.weights.adapters import Adapter

# Kohya writes underscores for dots, so all names are compared with those.
_PREFIX = re.compile(
    r"(?P<text_encoder_2>lora_te2|text_encoder_2|text_encoders_clip_g_transformer)_"
    r"|(?P<text_encoder>lora_te1?|text_encoder|text_encoders_clip_l_transformer)_"
    r"|(?P<unet>(?:(?:lora_unet|unet|lycoris|base_model_model|(?:model_)?diffusion_model)_)*)"
)
_OLD_TEXT_PROJECTION = re.compile(r"(?<=self_attn_)to_(q|k|v|out)$")


def merge_lora(parts: Mapping[str, Any], name: str, weight: float) -> Embeddings:
    """Merge LoRA `name` into `parts`: "unet", "text_encoder" and "text_encoder_2". Gives the embeddings in it."""
    named = {part: dict(module.named_modules()) for part, module in parts.items()}
    named["unet"] |= original_layers(parts["unet"])
    layers = {(part, _spelt(key)): layer for part in named for key, layer in named[part].items()}

    def find(key: str) -> Any:
        prefix = _PREFIX.match(key.replace(".", "_"))
        return prefix and layers.get((str(prefix.lastgroup), _spelt(key[prefix.end() :])))

    adapter = Adapter(name)
    adapter.merge(find, weight)
    return bundled_embeddings(adapter.bundled)


def _spelt(key: str) -> str:
    """One spelling of a layer's name. Early versions of diffusers named an attention's processor in it."""
    key = key.replace(".", "_").removeprefix("text_model_").replace("_processor_", "_").replace("to_out_0", "to_out")
    return _OLD_TEXT_PROJECTION.sub(r"\1_proj", key)
