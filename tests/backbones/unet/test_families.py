"""SD 2, SDXL and reference images compute what diffusers computes."""

import diffusers
import families
import pytest
import torch
from families import SIZE, peer_latents, saved
from PIL import Image
from support import DATA, KITE, PETS, UNET_METHODS, gap, latents, load

from reground import InputError, ModelError, Region, Scene

WORDS = KITE.replace(regions=())
REFERENCE = Image.merge("RGB", [Image.linear_gradient("L").rotate(90 * turn) for turn in range(3)])


def grounded_by(scene):
    phrases = [region.phrase for region in scene.regions]
    return {"gligen_phrases": phrases, "gligen_boxes": scene.boxes, "gligen_scheduled_sampling_beta": 1}


@pytest.fixture(scope="module")
def sdxl(tmp_path_factory):
    return (peer := families.sdxl()), saved(peer, tmp_path_factory.mktemp("sdxl"))


@pytest.mark.parametrize("negative", ["", "tree"])
@pytest.mark.parametrize("skip", [None, 1])
def test_plain_sdxl(sdxl, negative, skip):
    scene = WORDS.replace(negative_prompt=negative)
    ours = latents(load(sdxl[1]), scene, clip_skip=skip and skip + 2, **SIZE)
    # diffusers leaves the negative prompt at the usual layer, and other programs do not.
    assert (gap(ours, peer_latents(sdxl[0], scene, clip_skip=skip)) < 1e-4) != bool(skip and negative)


@pytest.mark.parametrize("method", UNET_METHODS)
def test_methods_act_on_plain_sdxl_alone_and_in_a_batch(sdxl, method):
    pipeline, options = load(sdxl[1]), {"steps": 1}
    slow = method in ("refocus", "boxdiff", "attend-and-excite", "layout-guidance")
    options["methods"] = [method + ":iterations=1" * slow]
    both = latents(pipeline, PETS, KITE, **options)
    assert gap(both[1:], latents(pipeline, WORDS, steps=1, seed=1)) > 1e-5
    assert gap(both[1:], latents(pipeline, KITE, seed=1, **options)) < 5e-6


def test_sdxl_with_a_controlnet(sdxl, tmp_path):
    control = diffusers.ControlNetModel.from_unet(sdxl[0].unet, conditioning_embedding_out_channels=(4, 8, 8))
    for name, parameter in control.named_parameters():
        if name.startswith("controlnet_"):
            torch.nn.init.normal_(parameter, std=0.2)
    control.save_pretrained(tmp_path)
    peer = diffusers.StableDiffusionXLControlNetPipeline(**sdxl[0].components, controlnet=control)
    edges = REFERENCE.resize((64, 32))
    ours = latents(load(sdxl[1], controlnet=tmp_path), WORDS.replace(control_image=edges), **SIZE)
    assert gap(ours, peer_latents(peer, WORDS, image=edges)) < 1e-4


def test_sdxls_vae_stays_in_float32_under_float16(sdxl):
    model = load(sdxl[1], dtype="float16").model
    assert (model.dtype, model.vae.module.dtype) == (torch.float16, torch.float32)


@torch.no_grad()
def test_sdxl_grounding_reads_both_encoders_summaries(tmp_path):
    peer = families.sdxl(gated=True)
    pipeline = load(saved(peer, tmp_path))
    features, boxes, used = torch.zeros(2, 30, 40), torch.zeros(2, 30, 4), torch.zeros(2, 30)
    for slot, region in enumerate(PETS.regions):
        first, second = (
            tokenizer(region.phrase, return_tensors="pt").input_ids for tokenizer in (peer.tokenizer, peer.tokenizer_2)
        )
        features[1, slot] = torch.cat(
            [peer.text_encoder(first).pooler_output, peer.text_encoder_2(second).text_embeds], 1
        )
        boxes[1, slot], used[1, slot] = torch.tensor(region.box), 1
    grounding = {"gligen": {"boxes": boxes, "positive_embeddings": features, "masks": used}}
    theirs = peer_latents(peer, PETS, cross_attention_kwargs=grounding)
    assert gap(latents(pipeline, PETS, wiring="sequential", **SIZE), theirs) < 1e-4
    assert gap(latents(pipeline, PETS, wiring="parallel", **SIZE), theirs) > 1e-3


@pytest.mark.parametrize("gated", [False, True])
def test_sd2(tmp_path, gated):
    peer, scene = families.sd2(gated), KITE if gated else WORDS
    pipeline = load(saved(peer, tmp_path))
    theirs = peer_latents(peer, scene, **grounded_by(scene) if gated else {})
    assert gap(latents(pipeline, scene, wiring="sequential", **SIZE), theirs) < 1e-4
    assert pipeline.model.text.softmax_positions("red kite") == [1, 2]


def test_a_consistency_model_takes_the_guidance_scale_as_an_input(tmp_path):
    parts = families.sd2().components | {"unet": families.unet(time_cond_proj_dim=8)}
    peer = diffusers.StableDiffusionPipeline(
        **parts | {"scheduler": diffusers.LCMScheduler(steps_offset=1)} | families.UNCHECKED
    )
    pipeline, theirs = load(saved(peer, tmp_path)), peer_latents(peer, WORDS)
    assert gap(latents(pipeline, WORDS, **SIZE), theirs) < 1e-3 < gap(latents(pipeline, WORDS, cfg=3, **SIZE), theirs)
    assert "negative prompt has no effect" in pipeline(WORDS, steps=1).warnings[0]


def test_clip_skip_counts_as_automatic1111_does(tmp_path):
    peer, scene = families.sd2(), WORDS.replace(negative_prompt="")
    pipeline = load(saved(peer, tmp_path))
    vars(peer.text_encoder)["text_model"] = peer.text_encoder  # where diffusers still looks for the final norm
    theirs = peer_latents(peer, scene, clip_skip=1, guidance_scale=1)
    assert gap(latents(pipeline, scene, clip_skip=2, cfg=1, **SIZE), theirs) < 1e-4
    assert gap(latents(pipeline, scene, cfg=1, **SIZE), theirs) > 1e-3
    with pytest.raises(InputError, match="has 3 layers"):
        pipeline(scene, clip_skip=4)


@pytest.fixture(scope="module")
def with_references(tmp_path_factory):
    return (peer := families.text_and_image()), saved(peer, tmp_path_factory.mktemp("references"))


SHOWN = PETS.replace(regions=[PETS.regions[0], PETS.regions[1].replace(image=REFERENCE)])


def test_reference_images(with_references):
    peer, pipeline = with_references[0], load(with_references[1])
    theirs = peer_latents(peer, SHOWN, gligen_images=[None, REFERENCE], **grounded_by(SHOWN))
    assert gap(latents(pipeline, SHOWN, wiring="sequential", **SIZE), theirs) < 1e-4
    for scene, changes in [(PETS, {}), (SHOWN, {"wiring": "parallel"}), (SHOWN, {"gamma": 0.4})]:
        assert gap(latents(pipeline, scene, **{"wiring": "sequential"} | changes, **SIZE), theirs) > 1e-3
    assert gap(latents(pipeline, KITE, SHOWN, seed=0)[1:], latents(pipeline, SHOWN, seed=1)) < 1e-4
    assert pipeline(SHOWN, steps=1, methods=["refocus:iterations=1"]).warnings == ()


def test_reference_layers_move_to_another_base_with_their_encoder(with_references):
    pipeline = load(DATA / "sd-2023", grounding=with_references[1])
    assert gap(latents(pipeline, SHOWN), latents(pipeline, PETS)) > 1e-4


def test_the_command_takes_a_reference_and_a_replay_asks_for_it(with_references, reground):
    REFERENCE.save("dog.png")
    arguments = ["generate", "a dog", "--box", "dog", 0, 0, 0.5, 1, "--model", with_references[1], "--steps", 1]
    assert reground(*arguments, "--reference", "dog", "dog.png")[0] == 0
    replay = ["generate", "--scene", "out.png", "-o", "again.png"]
    status, _, errors = reground(*replay)
    assert (status, "dog.png" in errors) == (2, True)
    assert reground(*replay, "--reference", "dog", "dog.png")[0] == 0
    assert Image.open("again.png") == Image.open("out.png")
    status, _, errors = reground(*arguments, "--reference", "cat", "dog.png")
    assert (status, "no region has that phrase" in errors) == (2, True)


def test_a_reference_is_never_ignored(gligen, with_references):
    with pytest.raises(InputError, match=r'Region 2 \("dog"\) has a reference image'):
        gligen(SHOWN)
    assert "Reference images have no effect" in load(with_references[1])(SHOWN, steps=1, gamma=0).warnings[0]


def test_grounding_of_another_family_is_named(sdxl):
    with pytest.raises(ModelError, match=r"are for .*width 16, and the model is .*width 40"):
        load(sdxl[1], grounding=DATA / "gligen-2023")


def test_a_lora_tag_is_refused_with_the_file_to_load():
    with pytest.raises(InputError, match=r'with the LoRA "ink.safetensors:0.7"'):
        Scene(prompt="a cat <lora:ink:0.7>")
    with pytest.raises(InputError, match="with the LoRA"):
        Scene(prompt="a cat", regions=[Region(phrase="<LoRA:ink> cat", box=(0, 0, 1, 1))])
