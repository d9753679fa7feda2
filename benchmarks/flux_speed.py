"""Speed and memory on FLUX.2 klein 4B's architecture, with random weights in bfloat16, beside diffusers in one run.

Each table takes two or three minutes on two cores.
"""

import argparse
import copy
import weakref
from collections.abc import Callable
from functools import cache, partial
from itertools import count
from typing import Any

import diffusers
import torch
import transformers
from accelerate import init_empty_weights
from racing import print_heading, race
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from reground import Pipeline, Region, Scene, Settings
from reground.backbones.flux import masks
from reground.backbones.flux.autoencoder import BatchNormAutoencoder
from reground.backbones.flux.backbone import FluxBackbone
from reground.backbones.flux.families import Flux2
from reground.backbones.flux.network import Transformer
from reground.backbones.flux.text import QwenEncoder
from reground.backbones.protocol import Step
from reground.spec.source import ModelSource

PROMPT = "a fox, a kite, a bench, a lantern and a bicycle in a park"
CORNERS = {"fox": (0, 0), "kite": (0.6, 0), "bench": (0.3, 0.3), "lantern": (0, 0.6), "bicycle": (0.6, 0.6)}
REGIONS = [Region(phrase=f"a small red {noun}", box=(x, y, x + 0.375, y + 0.375)) for noun, (x, y) in CORNERS.items()]
# Qwen3's own template adds as many tokens.
TEMPLATE = "<|im_start|> user n {{ messages[0].content }} <|im_end|> n <|im_start|> assistant n <think> n </think> n"
QWEN3_4B = {"hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36, "num_key_value_heads": 8}


def klein(device: torch.device, share: float) -> diffusers.Flux2KleinPipeline:
    """With `share` of the transformer's blocks."""
    blocks = {"num_layers": max(1, round(5 * share)), "num_single_layers": round(20 * share)}
    with init_empty_weights():
        parts = {
            "transformer": diffusers.Flux2Transformer2DModel(
                **blocks, num_attention_heads=24, joint_attention_dim=7680, guidance_embeds=False
            ),
            "text_encoder": transformers.Qwen3ForCausalLM(transformers.Qwen3Config(**QWEN3_4B)),
        }

    @cache
    def random(shape: torch.Size) -> torch.Tensor:
        """Layers of one shape share their weights, so that a small machine can run this. No cache holds a block's."""
        return (0.02 * torch.randn(shape, device=device) if len(shape) > 1 else torch.ones(shape)).to(
            device, torch.bfloat16
        )

    for part in parts.values():
        weights = {name: random(weight.shape) for name, weight in part.named_parameters()}
        part.load_state_dict(weights, assign=True)
        part.requires_grad_(False).eval().to(device)
    words = Tokenizer(models.WordLevel({"<pad>": 0, "<word>": 1}, "<word>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    pipeline = diffusers.Flux2KleinPipeline(
        **parts,
        tokenizer=transformers.PreTrainedTokenizerFast(
            tokenizer_object=words, pad_token="<pad>", chat_template=TEMPLATE
        ),
        vae=diffusers.AutoencoderKLFlux2().requires_grad_(False).eval().to(device).bfloat16(),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True),
        is_distilled=True,
    )
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def ours(peer: diffusers.Flux2KleinPipeline) -> Pipeline:
    """On the same weights. A merged adapter changes no shape, so any weights stand for one."""
    decoder = copy.deepcopy(peer.text_encoder.model, {id(weight): weight for weight in peer.text_encoder.parameters()})
    vae = BatchNormAutoencoder(copy.deepcopy(peer.vae).to(memory_format=torch.channels_last))
    text, transformer = QwenEncoder(peer.tokenizer, decoder), Transformer(Flux2(), peer.transformer)
    return Pipeline(FluxBackbone(ModelSource(), text, transformer, vae, peer.scheduler.config, has_adapter=True))


def settings(side: int, steps: int) -> Settings:
    return Settings(width=side, height=side, steps=steps, cfg=1, seed=0, sampler="euler", wiring="sequential")


def our_pass(pipeline: Pipeline, side: int) -> Callable[[], Any]:
    """One step with five regions, the building of its mask included."""
    model, job = pipeline.model, pipeline.prepare(Scene(prompt=PROMPT, regions=REGIONS), settings(side, 4))
    for region in REGIONS:
        model.text.phrase(region.phrase, padded=False)
    model.text.prompt(PROMPT)
    latents = torch.randn(1, 128, side // 16, side // 16).to(model.device)
    return lambda: model.condition([job.conditioning], job.settings).predict(latents, Step(0, 4, gate=1))


def dense_pass(pipeline: Pipeline, side: int) -> Callable[[], Any]:
    """diffusers' transformer under EliGen's dense mask, with each phrase padded to 512 tokens."""
    model, grid, text = pipeline.model, (side // 16, side // 16), 512 * (len(REGIONS) + 1)
    inside = masks.region_bias(Scene(prompt=PROMPT, regions=REGIONS), grid).T == 0
    mask = torch.block_diag(*[torch.ones(512, 512)] * (len(REGIONS) + 1), torch.ones(inside.shape[1:] * 2)).bool()
    mask[:text, text:] = torch.cat([inside, torch.ones_like(inside[:1])]).repeat_interleave(512, 0)
    return partial(
        model.transformer.module,
        hidden_states=torch.randn(1, inside.shape[1], 128).to(model.device, torch.bfloat16),
        encoder_hidden_states=model.text.prompt(PROMPT).states.repeat(1, len(REGIONS) + 1, 1).to(model.device),
        timestep=torch.ones(1, device=model.device),
        img_ids=Flux2().image_ids(grid).to(model.device),
        txt_ids=Flux2().text_ids(torch.arange(text) % 512).to(model.device),
        joint_attention_kwargs={"attention_mask": (mask | mask.T)[None, None].to(model.device)},
    )


def speed(peer: diffusers.Flux2KleinPipeline, side: int, steps: int, repeats: int) -> None:
    pipeline, prompts = ours(peer), (f"{PROMPT} {number}" for number in count())  # ours remembers a prompt's states
    pipeline(Scene(prompt="warm up"), settings(64, 1))
    race(
        f"klein, {side} x {side}, no regions: a whole picture from a new prompt, {steps} steps",
        repeats,
        lambda: peer(prompt=next(prompts), width=side, height=side, num_inference_steps=steps, guidance_scale=1),
        lambda: pipeline(Scene(prompt=next(prompts)), settings(side, steps)),
    )
    race(
        f"klein, {side} x {side}, five regions: one step", repeats, dense_pass(pipeline, side), our_pass(pipeline, side)
    )


class PeakTensors(TorchDispatchMode):
    """The most bytes that tensors made in this mode held at once. A kernel's scratch space is not seen."""

    live = peak = 0

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **(kwargs or {}))
        given = {leaf.untyped_storage().data_ptr() for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)}
        for storage in (leaf.untyped_storage() for leaf in tree_leaves(result) if torch.is_tensor(leaf)):
            if storage.data_ptr() not in given:
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, size: int) -> None:
        self.live += size
        self.peak = max(self.peak, self.live)


def memory(peer: diffusers.Flux2KleinPipeline, side: int) -> None:
    """With offloading, the device holds one part at a time. A row gives its weights and its activations."""
    pipeline = ours(peer)
    model, latents = pipeline.model, torch.randn(1, 128, side // 16, side // 16)
    for title, module, work in (
        ("Text encoder", model.text.encoder, lambda: model.text.prompts([PROMPT])),
        ("Transformer, five regions", model.transformer.module, our_pass(pipeline, side)),
        ("VAE", model.vae.module, lambda: model.decode(latents.to(model.device))),
    ):
        with PeakTensors() as tensors:
            work()
        weights, peak = sum(weight.nbytes for weight in module.parameters()) / 1e9, tensors.peak / 1e9
        print(f"| klein, {side} x {side}, memory: {title} | | {weights:.2f} GB + {peak:.2f} GB | | |", flush=True)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["speed", "memory"])
    parser.add_argument("--side", type=int, help="512 for speed and 1024 for memory unless given")
    parser.add_argument("--steps", type=int, default=2, help="of the whole picture")
    parser.add_argument("--share", type=float, default=1.0, help="of the transformer's blocks, for a quicker run")
    options = parser.parse_args()
    print_heading(device := torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    peer = klein(device, options.share)
    if options.table == "speed":
        speed(peer, options.side or 512, options.steps, repeats=0)
    else:
        memory(peer, options.side or 1024)


if __name__ == "__main__":
    main()
