import json
import shutil

import pytest
import torch
from support import DATA, PETS, Payload, edit_json, latents, load

from reground import FlaggedError, InputError, ModelError, Pipeline
from reground.weights.devices import choose_device, choose_dtype

UNET = "unet/diffusion_pytorch_model.bin"


def edit_weights(path, change):
    torch.save(change(torch.load(path)), path)


@pytest.mark.parametrize(
    "file",
    [UNET, "vae/diffusion_pytorch_model.bin", "text_encoder/pytorch_model.bin", "safety_checker/pytorch_model.bin"],
)
@pytest.mark.parametrize("fault", ["missing", "unexpected"])
def test_missing_and_unexpected_weights_are_errors(checkpoint, file, fault):
    changes = {
        "missing": lambda state: dict(list(state.items())[:-1]),
        "unexpected": lambda state: state | {"extra": torch.ones(1)},
    }
    edit_weights(checkpoint / file, changes[fault])
    with pytest.raises(ModelError, match=f"{file.split('/')[0]} has 1 {fault}"):
        load(checkpoint)


def test_grounding_is_never_dropped_silently(checkpoint, gligen):
    edit_json(checkpoint / "unet/config.json", attention_type="default")
    with pytest.raises(ModelError, match=r"280 unexpected.*fuser"):
        load(checkpoint)
    edit_json(checkpoint / "unet/config.json", use_gated_attention=True)
    assert torch.equal(latents(load(checkpoint), PETS), latents(gligen, PETS))


def test_gates_that_are_all_zero_are_an_error(checkpoint):
    edit_weights(
        checkpoint / UNET, lambda state: {name: weight * ("alpha" not in name) for name, weight in state.items()}
    )
    with pytest.raises(ModelError, match="Every gate"):
        load(checkpoint)


def test_a_vae_with_the_old_attention_names_loads(checkpoint, gligen):
    def rename(name):
        for new, old in {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}.items():
            name = name.replace(new, old)
        return name

    edit_weights(checkpoint / "vae/diffusion_pytorch_model.bin", lambda state: {rename(k): v for k, v in state.items()})
    assert load(checkpoint)(PETS, steps=1, seed=0).image == gligen(PETS, steps=1, seed=0).image


@pytest.mark.parametrize("file", [UNET, "text_encoder/pytorch_model.bin"])
def test_a_pickle_cannot_run_code(checkpoint, tmp_path, file):
    edit_weights(checkpoint / file, lambda state: state | {"payload": Payload(tmp_path / "ran")})
    with pytest.raises(ModelError, match="Cannot load"):
        load(checkpoint)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: shutil.rmtree(folder), "not a folder"),
        (lambda folder: (folder / "model_index.json").unlink(), "model_index.json"),
        (lambda folder: (folder / UNET).unlink(), "unet has no weights"),
        (lambda folder: (folder / UNET).write_bytes((folder / UNET).read_bytes()[:1000]), "Cannot load .*unet"),
        (lambda folder: (folder / "tokenizer/vocab.json").unlink(), "tokenizer"),
        (lambda folder: shutil.rmtree(folder / "safety_checker"), "safety_checker has no weights"),
        (lambda folder: edit_json(folder / "unet/config.json", addition_embed_type="text_time"), "text_time"),
        (
            lambda folder: (folder / "reground.json").write_text('{"settings": {"steps": 0}}'),
            "reground.json.*steps = 0",
        ),
    ],
)
def test_a_damaged_checkpoint_is_named(checkpoint, damage, message):
    damage(checkpoint)
    with pytest.raises(ModelError, match=message):
        load(checkpoint)


def test_a_model_has_its_own_defaults(checkpoint):
    defaults = {"settings": {"steps": 2, "cfg": 2}, "methods": {"a-star": {"step_size": 5, "until": 3}}}
    (checkpoint / "reground.json").write_text(json.dumps(defaults))
    settings = load(checkpoint)(PETS, cfg=4, methods=["a-star:until=9"]).settings
    assert (settings.steps, settings.cfg, settings.methods) == (2, 4, ("a-star:step_size=5.0,until=9",))


def test_a_folder_named_shapes_is_written_with_a_dot(checkpoint, monkeypatch):
    monkeypatch.chdir(checkpoint.rename(checkpoint.with_name("shapes")).parent)
    assert (load("shapes").model.traits.native_side, load("./shapes").model.traits.native_side) == (128, 64)


@pytest.fixture
def strict_checkpoint(checkpoint):
    """Its safety checker flags everything."""
    edit_weights(
        checkpoint / "safety_checker/pytorch_model.bin", lambda s: s | {"concept_embeds_weights": -torch.ones(17)}
    )
    return checkpoint


def test_a_flagged_image_is_reported_and_neither_blackened_nor_saved(strict_checkpoint, gligen, tmp_path):
    clean, flagged = gligen(PETS, steps=1, seed=0), load(strict_checkpoint)(PETS, steps=1, seed=0)
    assert (clean.flagged, flagged.flagged) == (False, True)
    assert flagged.image == clean.image
    with pytest.raises(FlaggedError):
        flagged.save(tmp_path / "a.png")
    assert not (tmp_path / "a.png").exists()
    assert not load(strict_checkpoint, safety_checker=False)(PETS, steps=1).flagged


def test_the_command_reports_a_flagged_image_and_writes_nothing(strict_checkpoint, reground, tmp_path):
    status, output, errors = reground(
        "generate", "cat", "--model", strict_checkpoint, "--steps", 1, "--overlay", "--json"
    )
    assert (status, json.loads(output)["flagged"], json.loads(output)["path"]) == (1, True, None)
    assert "safety checker" in errors
    assert not list((tmp_path / "work").iterdir())


@pytest.mark.parametrize(
    ("cuda", "mps", "native", "chosen"),
    [
        (True, True, True, ("cuda", torch.float16)),
        (False, True, True, ("mps", torch.float16)),
        (False, False, True, ("cpu", torch.bfloat16)),
        (False, False, False, ("cpu", torch.float32)),
    ],
)
def test_device_and_precision_suit_the_hardware(monkeypatch, cuda, mps, native, chosen):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    torch.cpu._is_avx512_bf16_supported()  # private, so make sure that it is still there
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    device = choose_device(None)
    assert (device.type, choose_dtype(None, device)) == chosen


@pytest.mark.parametrize("options", [{"device": "gpu"}, {"device": "cuda:99"}, {"dtype": "int8"}])
def test_an_unknown_device_or_precision_is_refused(options):
    with pytest.raises(InputError, match=next(iter(options.values()))):
        Pipeline.from_pretrained(DATA / "gligen-2023", **options)
