"""The text about an image that AUTOMATIC1111, and the tools and sites that follow it, read."""

import json
import os
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePath

from reground.formats.files import write_bytes
from reground.formats.record import Record
from reground.spec.fingerprints import WHOLE_BYTES, fingerprint, sha256_of

HASH_DIGITS = 10  # of the file's SHA-256, which Civitai calls AutoV2

_SAMPLERS = {
    "ddim": "DDIM",
    "pndm": "PLMS",
    "dpmpp_2m": "DPM++ 2M",
    "dpmpp_2m_sde": "DPM++ 2M SDE",
    "euler": "Euler",
    "euler_ancestral": "Euler a",
    "lms": "LMS",
    "lcm": "LCM",
    "uni_pc": "UniPC",
    "deis": "DEIS",
}
_SCHEDULES = {"karras": "Karras", "exponential": "Exponential", "sgm_uniform": "SGM Uniform"}
_hashing = threading.Lock()  # a batch's images are saved side by side


def parameters(record: Record) -> str:
    scene, settings, model = record.scene, record.settings, record.model
    with _hashing:
        model_hash = _model_hash(model.model, model.revision, (model.fingerprints or {}).get("model"))
    pairs = {
        "Steps": settings.steps,
        "Sampler": _SAMPLERS.get(settings.sampler or "", settings.sampler),
        "Schedule type": _SCHEDULES.get(settings.schedule or ""),
        "CFG scale": f"{settings.cfg:g}",
        "Seed": settings.seed,
        "Size": f"{settings.width}x{settings.height}",
        "Model hash": model_hash,
        "Model": PurePath(model.model).stem if model_hash else PurePath(model.model).name,
        "Denoising strength": settings.strength,
        "Clip skip": settings.clip_skip if settings.clip_skip != 1 else None,
        "Hires upscale": settings.upscale,
    }
    quoted = {key: json.dumps(value) if set(str(value)) & set(",:\n") else value for key, value in pairs.items()}
    lines = [scene.prompt, *([f"Negative prompt: {scene.negative_prompt}"] if scene.negative_prompt else [])]
    lines.append(", ".join(f"{key}: {value}" for key, value in quoted.items() if value is not None))
    return "\n".join(lines)


@cache
def _model_hash(name: str, revision: str | None, loaded: str | None) -> str | None:
    """Of a model that is one file, unless that has changed since it was `loaded`. A large one's hash is cached."""
    path = Path(name) if Path(name).is_absolute() else _downloaded(name, revision)
    if not path or not path.is_file() or ((found := fingerprint(path)) != loaded and loaded):
        return None
    if path.stat().st_size <= WHOLE_BYTES:
        return found[:HASH_DIGITS]
    note = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "reground", "sha256", found)
    with suppress(OSError):
        return note.read_text()[:HASH_DIGITS]
    digest = sha256_of(path)
    with suppress(OSError, ValueError):
        write_bytes(note, digest.encode(), overwrite=True)
    return digest[:HASH_DIGITS]


def _downloaded(name: str, revision: str | None) -> Path | None:
    if name.count("/") < 2:
        return None
    from huggingface_hub import try_to_load_from_cache  # slow to import

    owner, repository, file = name.split("/", 2)
    path = try_to_load_from_cache(f"{owner}/{repository}", file, revision=revision)
    return Path(path) if isinstance(path, str) else None
