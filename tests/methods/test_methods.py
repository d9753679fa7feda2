"""Methods inside the loop."""

from collections import Counter
from typing import get_args

import pytest
import torch
from PIL import Image
from support import KITE, PETS, ROUNDING, UNET_METHODS, gap, latents, levels_apart

from reground import InputError, Region, SamplingError, Scene, Settings
from reground.backbones.maps import coarsest_layers
from reground.formats.images import read_record
from reground.methods import DenseDiffusion, LayoutGuidance, Refocus, Step
from reground.methods.registry import BUILT_IN
from reground.spec.settings import METHOD_NAMES, SamplerName

# Random models never reach the thresholds, so refinement is cut short.
QUICK = {name: name + ":iterations=1" * ("iterations" in BUILT_IN[name].model_fields) for name in UNET_METHODS}
# At the published step sizes, a random model's huge gradients amplify rounding until nothing can be compared.
GENTLE = 0.3


def test_the_names_known_without_pytorch_are_the_methods():
    assert tuple(BUILT_IN) == METHOD_NAMES


@pytest.mark.parametrize("method", UNET_METHODS)
@pytest.mark.parametrize("sampler", ["ddim", "pndm", "euler"])
@pytest.mark.parametrize("model", ["gligen", "plain"])
def test_every_method_acts_on_either_model_at_a_non_square_size(request, model, sampler, method):
    pipeline, settings = request.getfixturevalue(model), {"sampler": sampler, "steps": 2, "width": 96, "height": 32}
    unguided = latents(pipeline, PETS if model == "gligen" else PETS.replace(regions=()), **settings)
    assert gap(latents(pipeline, PETS, methods=[QUICK[method]], **settings), unguided) > 1e-4


@pytest.mark.parametrize(
    "methods",
    [
        ("attend-and-excite", "refocus"),
        ("layout-guidance", "refocus"),
        ("multidiffusion", "refocus"),
        ("dense-diffusion", "a-star"),
        ("bind", "refocus"),
        ("bind", "dense-diffusion"),
    ],
)
def test_combined_methods_both_act(plain, methods):
    methods = [QUICK[method] for method in methods]
    both = latents(plain, PETS, methods=methods)
    assert all(gap(both, latents(plain, PETS, methods=[method])) > 1e-4 for method in methods)


@pytest.mark.parametrize("option", ["sar=0,slot=0", "car=0,slot=0", "slot=0", "form=paper", "form=mask"])
def test_each_option_of_refocus_changes_the_update(gligen, option):
    whole = latents(gligen, PETS, steps=1, methods=[QUICK["refocus"]])
    assert gap(latents(gligen, PETS, steps=1, methods=[f"{QUICK['refocus']},{option}"]), whole) > 1e-5


def test_a_masked_region_gets_the_mask_form_and_is_followed_by_its_outline(plain):
    def draw(mask, method):
        return latents(plain, PETS.replace(regions=[Region(phrase="cat", mask=mask)]), steps=2, methods=[method])

    corners, refocus = Image.radial_gradient("L"), QUICK["refocus"]
    assert torch.equal(draw(corners, refocus), draw(corners, f"{refocus},form=mask"))
    for method in set(QUICK.values()) - {QUICK["attend-and-excite"]}:
        assert gap(draw(corners, method), draw(Image.new("1", (8, 8), 1), method)) > 1e-5, method


def test_guidance_passes_use_the_calls_wiring_and_edits(gligen):
    def observe(**settings):
        job, layers = gligen.prepare(PETS, Settings(**settings)), coarsest_layers(gligen.model.unet.layers)
        noise = torch.randn(1, 4, 16, 16, generator=torch.Generator().manual_seed(0))
        [maps] = gligen.model.condition([job.conditioning], job.settings).observe(
            noise, Step(0, 50, 981.0, gate=1), [0], layers, ["cross"]
        )
        return maps.cross[layers[-1]]

    class EditsOnly(DenseDiffusion):
        def rewrite(self, embedding, layout, text):
            return embedding

    assert gap(observe(wiring="sequential"), observe(wiring="parallel")) > 1e-3
    assert gap(observe(methods=[EditsOnly()]), observe()) > 1e-3


def test_a_guidance_pass_is_conditional_only_and_stops_at_the_last_tap(gligen):
    unet, rows, seen = gligen.model.unet.module, [], []

    def loss(maps, layout):
        seen.append(maps)
        return next(iter(maps.cross.values()))[..., 2].mean()

    last = unet.up_blocks[1].attentions[2].transformer_blocks[0]
    with (
        last.attn2.to_q.register_forward_hook(lambda _, __, output: rows.append(("tap", len(output)))),
        last.attn2.to_out[0].register_forward_hook(lambda _, __, output: rows.append(("after", len(output)))),
    ):
        latents(gligen, PETS, steps=1, sampler="ddim", methods=[loss])
    assert rows == [("tap", 1), ("tap", 2), ("after", 2)]
    assert [len(kind) for kind in (seen[0].cross, seen[0].self_attention, seen[0].grounding)] == [5, 5, 5]


def test_an_update_is_the_same_on_every_samplers_latent(gligen):
    """Euler holds a scaled latent. Its steps are DDIM's, so equal updates give equal images."""
    settings = {"steps": 4, "methods": ["a-star"]}
    ddim = latents(gligen, PETS, sampler="ddim", **settings)
    assert gap(latents(gligen, PETS, sampler="euler", **settings), ddim) < 0.1 * gap(
        latents(gligen, PETS, sampler="ddim", steps=4), ddim
    )


def test_in_a_batch_each_image_stops_by_itself(gligen):
    updates = Counter()

    class Counted(LayoutGuidance):
        def loss(self, maps, layout):
            updates[layout.groups[0].text] += 1
            return super().loss(maps, layout)

    full_frame = KITE.replace(regions=[Region(phrase="red kite", box=(0, 0, 1, 1))])
    scenes, settings = (
        [full_frame, Scene(prompt="tree"), PETS],
        {"steps": 6, "methods": [Counted(iterations=2, step_size=GENTLE)]},
    )
    together = latents(gligen, *scenes, **settings)
    assert updates == {"red kite": 1, "cat": 4}
    for seed, scene in enumerate(scenes):
        assert gap(together[seed], latents(gligen, scene, seed=seed, **settings)[0]) < ROUNDING
    assert updates == {"red kite": 2, "cat": 8}
    assert gap(together[2], latents(gligen, PETS, seed=2, steps=6)[0]) > 0.1


@pytest.mark.parametrize(
    "method", ["bind", "dense-diffusion", "multidiffusion", f"refocus:iterations=1,step_size={GENTLE / 10}"]
)
def test_a_batch_may_mix_scenes_with_and_without_regions(gligen, method):
    scenes = [PETS, Scene(prompt="tree"), KITE]
    together = latents(gligen, *scenes, methods=[method])
    for seed, scene in enumerate(scenes):
        assert gap(together[seed], latents(gligen, scene, seed=seed, methods=[method])[0]) < ROUNDING
    assert gap(together, latents(gligen, *scenes)) > 0.1


@pytest.mark.parametrize("sampler", get_args(SamplerName))
def test_one_full_frame_region_is_plain_sampling(gligen, sampler):
    scene = Scene(prompt="a cat", regions=[Region(phrase="a cat", box=(0, 0, 1, 1))])
    split = latents(gligen, scene, sampler=sampler, steps=4, methods=["multidiffusion:bootstrap=0"])
    assert gap(split, latents(gligen, scene, sampler=sampler, steps=4)) < 1e-4


def test_dense_diffusion_encodes_each_phrase_alone(gligen):
    text, job = gligen.model.text, gligen.prepare(KITE, Settings(methods=["dense-diffusion"]))
    whole, alone = text.prompts([KITE.prompt, "red kite"])
    assert torch.equal(job.methods[0].rewrite(whole, job.layout, text), torch.cat([whole[:2], alone[1:3], whole[4:]]))


def test_an_object_and_its_text_are_one_method(gligen):
    result = gligen(PETS, steps=1, seed=0, methods=[Refocus(step_size=3, form="paper")])
    assert result.settings.methods == ("refocus:step_size=3.0,form=paper",)
    assert result.image == gligen(PETS, result.settings).image


def test_an_image_made_with_python_code_opens_but_does_not_replay_without_it(gligen, tmp_path):
    def dim(maps, layout):
        return maps.tokens().amax()

    gligen(PETS, steps=1, methods=[dim]).save(tmp_path / "a.png")
    record = read_record(tmp_path / "a.png")
    assert record.scene == PETS
    with pytest.raises(InputError, match="python:dim"):
        gligen(record.scene, record.settings)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ([], r'Region 1 \("cat"\) would be ignored'),
        (["multidiffusion", "dense-diffusion"], "multidiffusion cannot be combined with dense-diffusion"),
        (["multidiffusion", "bind"], "multidiffusion cannot be combined with bind"),
        (["multidiffusion", "multidiffusion"], "cannot be combined"),
        (["refocus:stepsize=3"], 'refocus: Unknown key "stepsize". Did you mean "step_size"'),
        (["boxdiff:step_size=-1"], 'boxdiff: step_size = "-1"'),
        (["refocusing"], "refocus, boxdiff, attend-and-excite"),
        (["regional"], "regional does not work on this kind of model"),
        (["refocus:car=0,sar=0"], "both 0"),
        ([lambda maps, layout: 1.0], "one number"),
        ([PETS], "Scene is not a method"),
    ],
)
def test_what_cannot_work_is_refused_by_name(plain, methods, message):
    with pytest.raises(InputError, match=message):
        plain(PETS, methods=methods)


def test_a_gradient_that_is_not_finite_is_an_error(plain):
    with pytest.raises(SamplingError, match="gradient"):
        plain(PETS, methods=[lambda maps, layout: (-maps.tokens()).sqrt().sum()])


def test_regions_that_a_method_cannot_honour_are_named(plain, gligen):
    def warnings(pipeline, scene, *methods):
        return " ".join(pipeline.prepare(scene, Settings(methods=methods)).warnings)

    tiny = PETS.replace(regions=[PETS.regions[0], Region(phrase="dog", box=(0.5, 0.5, 0.6, 0.9))])
    assert warnings(plain, tiny, "refocus").startswith('Region 2 ("dog") is smaller than a cell of the 4 x 4 grid')
    assert warnings(plain, tiny, "multidiffusion") == warnings(plain, PETS, "refocus") == ""
    assert 'Nothing places "cat", "dog"' in warnings(plain, PETS, "attend-and-excite")
    assert "no regions" in warnings(plain, Scene(prompt="cat"), "refocus")
    masked = PETS.replace(regions=[Region(phrase="cat", mask=Image.radial_gradient("L"))])
    assert "box only" in warnings(gligen, masked)


def test_recording_attention_leaves_the_image_as_it_is(gligen):
    scene = PETS.replace(regions=[*PETS.regions, Region(phrase="bird", box=(0, 0, 1, 1))])
    result = gligen(scene, steps=3, seed=0, width=96, attention=True)
    assert {phrase: attention.shape for phrase, attention in result.attention.items()} == {"cat": (4, 6), "dog": (4, 6)}
    assert '"bird"' in result.warnings[0]
    assert levels_apart(result.image, gligen(scene, result.settings).image) == 0
