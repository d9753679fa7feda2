"""diffusers' own pipelines on our modules, for parity tests."""

import diffusers
import torch
from diffusers import StableDiffusionGLIGENPipeline

SCHEDULERS = {
    "ddim": (diffusers.DDIMScheduler, {"clip_sample": False}),
    "pndm": (diffusers.PNDMScheduler, {}),
    "dpmpp_2m": (diffusers.DPMSolverMultistepScheduler, {}),
    "dpmpp_2m_sde": (diffusers.DPMSolverMultistepScheduler, {"algorithm_type": "sde-dpmsolver++"}),
    "euler": (diffusers.EulerDiscreteScheduler, {}),
    "euler_ancestral": (diffusers.EulerAncestralDiscreteScheduler, {}),
    "lms": (diffusers.LMSDiscreteScheduler, {}),
    "lcm": (diffusers.LCMScheduler, {}),
    "uni_pc": (diffusers.UniPCMultistepScheduler, {}),
    "deis": (diffusers.DEISMultistepScheduler, {}),
}


def peer_latents(kind, pipeline, scene, sampler="pndm", parts=(), steps=4, width=64, height=64, config=(), **arguments):
    model, (scheduler, options) = pipeline.model, SCHEDULERS[sampler]
    peer = kind(
        **dict(parts),
        vae=model.vae.module,
        text_encoder=model.text.encoder,
        tokenizer=model.text.tokenizer,
        unet=model.unet.module,
        scheduler=scheduler.from_config(model.schedule | options | dict(config)),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )
    peer.set_progress_bar_config(disable=True)
    if kind is StableDiffusionGLIGENPipeline:
        arguments |= {"gligen_phrases": [region.phrase for region in scene.regions], "gligen_boxes": scene.boxes}
    return peer(
        scene.prompt,
        negative_prompt=scene.negative_prompt,
        num_inference_steps=steps,
        width=width,
        height=height,
        generator=torch.Generator().manual_seed(0),
        output_type="latent",
        **arguments,
    ).images
