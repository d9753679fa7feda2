"""diffusers' stand-in for `reground generate`: MODEL SCENE.json STEPS WIDTH HEIGHT DEVICE OUT.png"""

import json
import sys
from pathlib import Path

import torch
from diffusers import DDIMScheduler, StableDiffusionGLIGENPipeline

model, scene_file, steps, width, height, device, output = sys.argv[1:]
scene = json.loads(Path(scene_file).read_text())
peer = StableDiffusionGLIGENPipeline.from_pretrained(model).to(device)
peer.scheduler = DDIMScheduler.from_config(peer.scheduler.config, clip_sample=False)
[image] = peer(
    scene["prompt"],
    gligen_phrases=[region["phrase"] for region in scene["regions"]],
    gligen_boxes=[region["box"] for region in scene["regions"]],
    gligen_scheduled_sampling_beta=1,
    num_inference_steps=int(steps),
    width=int(width),
    height=int(height),
    generator=torch.Generator().manual_seed(0),
).images
image.save(output)
