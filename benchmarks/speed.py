"""ReGround beside diffusers' GLIGEN pipeline."""

import argparse
import gc
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import torch
from diffusers import DDIMScheduler, DPMSolverMultistepScheduler, StableDiffusionGLIGENPipeline
from full_size import save_checkpoint
from PIL import Image
from placement import pictures
from racing import print_heading, race

from reground import Pipeline, Region, Scene, Settings
from reground.backbones.unet.attention import Probe, Tap
from reground.backbones.unet.denoiser import UNetDenoiser
from reground.engine.guidance import Guidance
from reground.engine.loop import sample
from reground.methods import Step
from reground.runs.meter import Meter
from reground.shapes.world import scene_of
from reground.studio.about import SHAPES_EXAMPLE
from reground.weights.devices import choose_device, choose_dtype, has_bfloat16
from reground.weights.hub import BUNDLED_FOLDER

Options = argparse.Namespace
# The most by which two sides' images may differ on average, in grey levels
TOLERANCES = {torch.float32: 0.5, torch.float16: 3.0, torch.bfloat16: 6.0}


def scene(options: Options) -> Scene:
    boxes = [(0.01 * index, 0.02 * index, 0.5 + 0.01 * index, 0.4 + 0.02 * index) for index in range(options.boxes)]
    return Scene(
        prompt="a cat and a dog",
        regions=[Region(phrase=("cat", "dog")[at % 2], box=box) for at, box in enumerate(boxes)],
    )


def load_peer(folder: Path, device: torch.device, dtype: torch.dtype | None = None) -> StableDiffusionGLIGENPipeline:
    dtype = dtype or (torch.float32 if device.type == "cpu" else torch.float16)
    peer = StableDiffusionGLIGENPipeline.from_pretrained(folder, dtype=dtype, safety_checker=None).to(device)
    peer.scheduler = DDIMScheduler.from_config(peer.scheduler.config, clip_sample=False, timestep_spacing="trailing")
    peer.set_progress_bar_config(disable=True)
    return peer


def load_ours(options: Options, dtype: torch.dtype | None = None, offload: bool = False) -> Pipeline:
    pipeline = Pipeline.from_pretrained(options.checkpoint, device=options.device, dtype=dtype, offload=offload)
    pipeline.model.schedule["timestep_spacing"] = "trailing"  # so that even one step starts from pure noise
    return pipeline


def call_peer(
    peer: StableDiffusionGLIGENPipeline, scene: Scene, settings: Settings, batch: int = 1, **rest: object
) -> object:
    shape = (4, settings.height // 8, settings.width // 8)
    noise = [torch.randn(shape, generator=torch.Generator().manual_seed(settings.seed + row)) for row in range(batch)]
    return peer(
        [scene.prompt] * batch,
        gligen_phrases=[region.phrase for region in scene.regions],
        gligen_boxes=scene.boxes,
        gligen_scheduled_sampling_beta=1,
        num_inference_steps=settings.steps,
        guidance_scale=settings.cfg,
        width=settings.width,
        height=settings.height,
        latents=torch.stack(noise).to(peer.unet.dtype),
        **rest,
    ).images


def plain_settings(options: Options, **changes: object) -> Settings:
    settings = Settings(wiring="sequential", methods=[], sampler="ddim", steps=options.steps, seed=0)
    return settings.replace(width=options.size[0], height=options.size[1], **changes)


def check_same(theirs: list[Image.Image], ours: list[Image.Image], dtype: torch.dtype) -> None:
    gap = np.abs(np.array(theirs, dtype=float) - np.array(ours, dtype=float)).mean()
    print(f"|   images differ by {gap:.3f} grey levels on average; {TOLERANCES[dtype]} is allowed | | | | |")
    if gap > TOLERANCES[dtype]:
        raise RuntimeError("The two sides made different images.")


def same(options: Options, dtype: torch.dtype | None = None) -> None:
    """Without `dtype`, each side has its default."""
    peer, pipeline = load_peer(options.checkpoint, options.device, dtype or torch.float32), load_ours(options, dtype)
    settings, model = plain_settings(options), pipeline.model
    jobs = [pipeline.prepare(scene(options), settings, row) for row in range(options.batch)]
    latents = race(
        f"{options.steps} steps, {options.batch} of {settings.width} x {settings.height}, {options.boxes} boxes, "
        f"{peer.unet.dtype} against {model.dtype}".replace("torch.", ""),
        options.repeats,
        lambda: call_peer(peer, scene(options), settings, options.batch, output_type="latent"),
        lambda: sample(model, jobs),
    )
    check_same(*(model.vae.decode(side) for side in latents), model.dtype)


def bind(options: Options) -> None:
    """The peer is our own step without it. The boxes overlap, so that both of its masks are in use."""
    pipeline = load_ours(options)
    plain, bound = ([pipeline.prepare(scene(options), plain_settings(options, methods=m))] for m in ([], ["bind"]))
    race(
        "Without `bind`, and with it",
        options.repeats,
        *(partial(sample, pipeline.model, jobs) for jobs in (plain, bound)),
    )


def half(options: Options) -> None:
    if has_bfloat16(options.device):
        same(options, torch.bfloat16)
    elif options.device.type == "cuda":
        same(options, torch.float16)
    else:
        print("| Both in bfloat16 | | | not run: this CPU only emulates it | |")


def fast(options: Options) -> None:
    pipeline = load_ours(options)
    peer, settings = (
        load_peer(options.checkpoint, options.device, pipeline.model.dtype),
        plain_settings(options, steps=20),
    )
    peer.scheduler = DPMSolverMultistepScheduler.from_config(peer.scheduler.config)
    race(
        f"`--preset fast`, whole image, against {options.peer_steps} steps, both in {pipeline.model.dtype}",
        options.repeats,
        lambda: call_peer(peer, scene(options), settings.replace(steps=options.peer_steps)),
        lambda: pipeline(scene(options), settings, preset="fast", sampler=None),
    )


def command(options: Options) -> None:
    """Whole processes: start, loading, sampling, decoding and the PNG."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "scene.json").write_text(scene(options).model_dump_json())
        model, steps, (width, height) = options.checkpoint.absolute(), options.steps, options.size
        theirs = [Path(__file__).absolute().with_name("peer_command.py"), model, "scene.json", steps, width, height]
        ours = "-m reground generate --scene scene.json --wiring sequential --sampler ddim --seed 0 --force"
        ours += f" --device {options.device}"

        def run(*arguments: object) -> list[Image.Image]:
            subprocess.run([sys.executable, *map(str, arguments)], cwd=folder, capture_output=True, check=True)
            return [Image.open(Path(folder, "out.png")).copy()]

        made = race(
            f"The command, {steps} steps, against a script",
            options.repeats,
            lambda: run(*theirs, options.device, "out.png"),
            lambda: run(*ours.split(), "--model", model, "--steps", steps, "--width", width, "--height", height),
        )
    check_same(*made, choose_dtype(None, options.device))


class PlainDenoiser(UNetDenoiser):
    """Guidance as the papers' code does it: the whole U-Net runs, and every attention map is built."""

    def _run(self, latents: torch.Tensor, step: Step, rows: list[int], probe: Probe, deep: list) -> torch.Tensor:
        probe.taps = {
            Tap(layer.name, kind) for layer in self._model.unet.layers for kind in ("self", "grounding", "cross")
        }
        probe.stop_early = False
        return super()._run(latents, step, rows, probe, deep)


@torch.no_grad()
def update(pipeline: Pipeline, options: Options, kind: type[UNetDenoiser]) -> torch.Tensor:
    job = pipeline.prepare(scene(options), plain_settings(options, methods=["refocus:iterations=1"]))
    noise = torch.randn(1, 4, job.size[1] // 8, job.size[0] // 8, generator=torch.Generator().manual_seed(0))
    denoiser = kind(pipeline.model, [job.conditioning], job.settings)
    return Guidance(job.methods[0], pipeline.model, denoiser, [job])(
        noise.to(options.device), Step(0, 50, 981.0, gate=1)
    )


def refocus(options: Options) -> None:
    pipeline = load_ours(options)
    race(
        "A refocusing update, against a plain version",
        options.repeats,
        lambda: update(pipeline, options, PlainDenoiser),
        lambda: update(pipeline, options, UNetDenoiser),
    )


def shapes(options: Options) -> None:
    pipeline = Pipeline.from_pretrained("shapes", device=options.device)
    peer = load_peer(BUNDLED_FOLDER, options.device, torch.float32)
    scenes = [scene_of(picture) for picture in pictures("speed", options.layouts, range(1, 7))]
    settings = Settings(wiring="sequential", methods=[], sampler="ddim", steps=20, cfg=1.5, width=128, height=128)
    made = race(
        f"{len(scenes)} layouts on `shapes`",
        options.repeats,
        lambda: [call_peer(peer, layout, settings.replace(seed=seed))[0] for seed, layout in enumerate(scenes)],
        lambda: [result.image for result in pipeline.stream(scenes, settings, seed=0)],
    )
    check_same(*made, torch.float32)


def studio(options: Options) -> None:
    """The server is another process, as it is for users, and is asked for previews as the page asks."""
    pipeline, example = Pipeline.from_pretrained("shapes", device=options.device), SHAPES_EXAMPLE
    request = {"scene": example.model_dump(mode="json"), "settings": {"seed": 0, "verify": True}}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "reground", "studio", "--model", "shapes", "--port", "0", "--history", folder]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            client = httpx.Client(base_url=server.stdout.readline().split()[-1])

            def through_the_api() -> bytes:
                job = client.post("api/jobs", json=request).json()
                while not job["entry"]:
                    job = client.get(f"api/jobs/{job['id']}?wait=0.25&preview=true").json()
                return client.get(job["entry"]["pictures"][0]["url"]).content

            race(
                "One `shapes` image as a PNG: the library, and the studio's API",
                40,
                lambda: pipeline(example, seed=0, verify=True).save(Path(folder, "library.png")),
                through_the_api,
            )
            server.terminate()


def offload(options: Options) -> None:
    peer, pipeline = load_peer(options.checkpoint, options.device), load_ours(options, offload=True)
    peer.enable_model_cpu_offload(device=options.device)
    made = race(
        f"An image of {options.steps} steps, both with offloading",
        options.repeats,
        lambda: call_peer(peer, scene(options), plain_settings(options)),
        lambda: [pipeline(scene(options), plain_settings(options)).image],
    )
    check_same(*made, pipeline.model.dtype)


def peak_bytes(options: Options, work: str) -> int:
    gc.collect()
    with Meter(options.device) as meter:
        if work == "diffusers":
            call_peer(load_peer(options.checkpoint, options.device), scene(options), plain_settings(options))
        elif work.endswith("image"):
            methods = ["refocus:iterations=2"] if work == "guided image" else []
            load_ours(options, offload=work == "offloaded image")(
                scene(options), plain_settings(options, methods=methods)
            )
        else:
            update(load_ours(options), options, PlainDenoiser if work == "plain update" else UNetDenoiser)
    return meter.peak_bytes


def memory(options: Options) -> None:
    """A process's peak needs a fresh process, and CUDA's does not."""
    cuda = options.device.type == "cuda"
    peers = {"image": "diffusers", "guided image": "diffusers", "update": "plain update"}
    peers |= {"offloaded image": "diffusers"} if cuda else {}
    works = dict.fromkeys([*peers.values(), *peers])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        peaks = dict(zip(works, (map if cuda else fresh.map)(partial(peak_bytes, options), works), strict=True))
    for ours, theirs in peers.items():
        peer, us = peaks[theirs] / 1e9, peaks[ours] / 1e9
        print(f"| Peak memory with loading: {ours} | {peer:.2f} GB | {us:.2f} GB | {us / peer:.2f} of it | |")


def start(options: Options) -> None:
    for label, arguments in {"`--help`": "--help", "Refusing a bad box": "generate cat --box cat 0 0 9 9"}.items():
        seconds = []
        for _ in range(5):
            started = time.perf_counter()
            subprocess.run([sys.executable, "-m", "reground", *arguments.split()], capture_output=True, check=False)
            seconds.append(time.perf_counter() - started)
        print(f"| {label} | | {statistics.median(seconds):.2f} s | | |")


ROWS = {row.__name__: row for row in (same, half, bind, fast, command, refocus, shapes, studio, offload, memory, start)}


def parse(arguments: list[str]) -> Options:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=[row for row in ROWS if row != "offload"])
    parser.add_argument(
        "--checkpoint", type=Path, default=Path("build/full-size"), help="5 GB, written if it is not there"
    )
    parser.add_argument("--device", type=choose_device, default=choose_device(None))
    parser.add_argument("--size", type=int, nargs=2, default=(512, 512), metavar=("W", "H"))
    for name, default in {"steps": 2, "repeats": 3, "boxes": 2, "batch": 1, "layouts": 256, "peer-steps": 20}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    return parser.parse_args(arguments)


if __name__ == "__main__":
    options = parse(sys.argv[1:])
    if set(options.rows) - {"shapes", "studio", "start"}:
        save_checkpoint(options.checkpoint)
    print_heading(options.device)
    for name in options.rows:
        ROWS[name](options)
