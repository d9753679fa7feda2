"""Each method against values from its authors' code, on closed-form attention maps."""

import itertools

import pytest
import torch
from support import VECTORS, assert_matches

from reground import Settings
from reground.backbones.maps import Layer, smooth
from reground.backbones.unet.samplers import DiffusionSampler
from reground.methods import (
    Area,
    AStar,
    AttendAndExcite,
    BoxDiff,
    DenseDiffusion,
    Group,
    Layout,
    LayoutGuidance,
    Maps,
    MultiDiffusion,
    Refocus,
    Step,
    refocus,
)
from reground.methods.maps import by_token

FIVE = [Layer(str(index), "down" if index < 2 else "up", 2) for index in range(5)]
MIDDLE = Layer("5", "mid", 3)
HEADS = torch.arange(2.0).double()[:, None, None]


def steps_of(count):
    return torch.arange(count, dtype=torch.float64)


def closed_form_maps(case, layers=FIVE):
    """The maps that the vectors' `inputs` describe, and the amplitude that derivatives are taken by."""
    fx, fy, phase = (case["maps"][key] for key in ("fx", "fy", "phase"))
    amp = torch.tensor(case["maps"]["amp"], dtype=torch.float64, requires_grad=True)
    kinds = ({}, {}, {})
    for layer in layers:
        n, level = 64 >> layer.level, int(layer.name)
        p, j, q = steps_of(n * n)[:, None], steps_of(77), steps_of(n * n + 30)
        u, v = (p % n + 0.5) / n, (p // n + 0.5) / n
        bias = torch.where(j == 0, 6.0, (j < 8).double())
        logits = (
            bias + amp * torch.sin(fx * u + 0.9 * j + 0.3 * level + phase) * torch.cos(fy * v + 1.7 * j + 0.4 * HEADS),
            -4 * amp * ((u - u.T) ** 2 + (v - v.T) ** 2)
            + torch.sin(0.11 * p + 0.07 * (HEADS + 1) * p.T + 0.5 * level + phase),
            amp * torch.sin(0.01 * p + 0.37 * q + 0.6 * level + 0.8 * HEADS + phase)
            + (q >= 256) * (5 - 0.8 * (q - 256)),
        )
        for kind, own in zip(kinds, logits, strict=True):
            kind[layer] = own.softmax(-1).unflatten(1, (n, n))
    return Maps(*kinds), amp


def layout_of(case):
    boxes = case.get("boxes") or itertools.repeat((0, 0, 1, 1))
    groups = case.get("groups") or [
        {"tokens": [j], "boxes": [box]} for j, box in zip(case["tokens"], boxes, strict=False)
    ]
    slots = itertools.count()
    return Layout(
        tuple(Group(tuple(g["tokens"]), tuple(Area(tuple(box), next(slots)) for box in g["boxes"])) for g in groups)
    )


def assert_with_derivative(loss, amp, expected, name):
    assert_matches(loss, expected[name])
    assert_matches(torch.autograd.grad(loss, amp, retain_graph=True)[0], expected[f"d_{name}"])


def run_updates(method, step, layout, maps_at, memory=None):
    """The scaled losses of one step. Pass `n` sees `maps_at(n)`."""
    updates = method.updates(step, layout, {} if memory is None else memory)
    losses = []
    while next(updates, True) is None:
        losses.append(float(updates.send(maps_at(len(losses))).detach()))
    return losses


def flat_maps(peak):
    """Maps in which token 2 has the same strength everywhere."""
    cross = torch.zeros(1, 4, 4, 77)
    cross[..., 2] = torch.log(torch.tensor(74 * peak / (1 - peak))) / 100
    return Maps({FIVE[0]: cross}, {FIVE[0]: torch.full((1, 4, 4, 16), 1 / 16)})


ONE_BOX = Layout((Group((2,), (Area((0, 0, 0.5, 0.5)),)),))


def test_smoothing_kernel():
    impulse = torch.zeros(1, 5, 5)
    impulse[0, 2, 2] = 1
    assert_matches(smooth(impulse)[0, 1:4, 1:4], VECTORS["smoothing_kernel"]["authors_code"])


@pytest.mark.parametrize("case", VECTORS["refocusing"])
def test_refocusing(case):
    (maps, amp), layout, early = closed_form_maps(case), layout_of(case), case["step"] < 15
    tokens, code, formula = maps.tokens(), case["authors_code"], case["formula"]
    assert_with_derivative(refocus.car(tokens, layout, early), amp, code, "car")
    assert_with_derivative(refocus.sar(maps, layout), amp, code, "sar")
    assert_matches(refocus.weakest_peak(tokens, layout), code["min_inside"])
    own, cells = by_token(tokens, layout)
    assert_matches((own * (layout.cells((16, 16)) & ~cells)).max(), code["max_other"])
    assert_matches(refocus.car_paper(tokens, layout), formula["car_paper"])
    assert_matches(refocus.sar_paper(maps, layout), formula["sar_paper"])
    assert_matches(refocus.car_mask(tokens, layout), formula["car_mask"])

    first_update = run_updates(Refocus(), Step(case["step"], 50), layout, lambda _: maps)[0]
    assert_matches(first_update / (4 if early else 1), code["car"] + code["sar"] + 3 * formula["slot_own_box"])
    if early:
        # The authors exclude the slot with the group's number, where we exclude the box's own.
        groups = [
            Group(g.tokens, tuple(Area(area.box, number) for area in g.areas)) for number, g in enumerate(layout.groups)
        ]
        assert_with_derivative(refocus.slot(maps, Layout(tuple(groups))), amp, code, "slot")


@pytest.mark.parametrize("case", VECTORS["refocusing_schedule"])
def test_refocusing_schedule(case):
    maps = flat_maps(case["min_inside"])
    losses = [run_updates(Refocus(car=0), Step(index, 50), ONE_BOX, lambda _: maps) for index in range(50)]
    assert [len(own) for own in losses] == case["authors_code"]["updates_per_step"]
    assert_matches([own[0] / 0.75 if own else 0 for own in losses], case["authors_code"]["step_size"])


@pytest.mark.parametrize("count", [3, 7, 20, 50, 75, 100])
def test_each_event_of_a_schedule_fires_once_at_any_step_count(count):
    for event in (0, 10, 20, 30):
        [index] = [index for index in range(count) if Step(index, count).reaches(event)]
        assert (index - 1) * 50 // count < event <= index * 50 // count


@pytest.mark.parametrize("case", VECTORS["boxdiff"])
def test_boxdiff(case):
    (maps, amp), layout, code = closed_form_maps(case), layout_of(case), case["authors_code"]
    terms = BoxDiff().terms(maps, layout)
    for name in ("outer", "corner_x", "corner_y"):
        assert_matches(getattr(terms, name), code[name])
    # The authors' inner term is silently 0 for a box under 5 cells. Ours counts its strongest cell.
    dropped = torch.tensor(code["inner"]) == 0
    assert (terms.inner[dropped] > 0.5).all()
    assert_matches(terms.inner * ~dropped, code["inner"])
    assert_matches((terms.inner * ~dropped).max(), code["worst_inner"])
    assert_with_derivative(BoxDiff().loss(maps, layout) - terms.inner[dropped].sum(), amp, code, "loss")


@pytest.mark.parametrize("case", VECTORS["attend_and_excite"])
def test_attend_and_excite(case):
    maps, amp = closed_form_maps(case)
    assert_matches(maps.tokens()[case["tokens"]].amax((1, 2)), case["authors_code"]["peaks"])
    assert_with_derivative(AttendAndExcite().loss(maps, layout_of(case)), amp, case["authors_code"], "loss")


@pytest.mark.parametrize(
    ("index", "peaks", "updates"),
    [(0, [0.1], 1), (9, [0.1], 1), (10, [0.1, 0.3, 0.6, 0.7], 4), (20, [0.1] * 21, 21), (24, [0.1], 1), (25, [], 0)],
)
def test_refinement_runs_until_the_threshold_and_then_once_more(index, peaks, updates):
    losses = run_updates(AttendAndExcite(), Step(index, 50), ONE_BOX, lambda n: flat_maps(peaks[n]))
    assert len(losses) == updates
    assert_matches(losses, [20 * (1 - 0.5 * index / 49) ** 0.5 * (1 - peak) for peak in peaks])


@pytest.mark.parametrize("case", VECTORS["layout_guidance"])
def test_layout_guidance(case):
    maps, amp = closed_form_maps(case, LayoutGuidance().layers([*FIVE, MIDDLE]))
    assert_with_derivative(LayoutGuidance().loss(maps, layout_of(case)), amp, case["authors_code"], "loss")


def test_layout_guidance_ends_for_good_once_the_loss_is_low():
    spread, memory = Maps({MIDDLE: torch.ones(1, 4, 4, 77)}), {}
    placed = Maps({MIDDLE: ONE_BOX.cells((4, 4))[None, ..., None].expand(1, 4, 4, 77).float()})
    first = run_updates(LayoutGuidance(), Step(0, 50, sigma=0.8**0.5), ONE_BOX, lambda _: spread, memory)
    assert_matches(first, [30 * 0.8 * 0.75**2] * 5)
    assert len(run_updates(LayoutGuidance(), Step(1, 50), ONE_BOX, lambda n: [spread, placed][n], memory)) == 2
    assert not run_updates(LayoutGuidance(), Step(2, 50), ONE_BOX, lambda _: spread, memory)


@pytest.mark.parametrize("case", VECTORS["a_star"])
def test_a_star(case):
    segregation, retention = AStar().terms(closed_form_maps(case)[0], layout_of(case))
    assert_matches(
        torch.stack([segregation, retention]), [case["formula"]["segregation"], case["formula"]["retention"]]
    )


@pytest.mark.parametrize("case", VECTORS["dense_diffusion"])
@pytest.mark.parametrize(("kind", "keys"), [("cross", 77), ("self", 16)])
def test_dense_diffusion(case, kind, keys):
    layout = layout_of({"groups": [{"tokens": s["tokens"], "boxes": [s["box"]]} for s in case["segments"]]})
    logits = 2 * torch.sin(0.7 * steps_of(16)[:, None] + 1.3 * steps_of(keys)).reshape(1, 4, 4, keys)
    step = Step(case["step"], 50, case["timestep"])
    attention = DenseDiffusion(background=False).edit(logits, kind, step, layout, (8, 8)).softmax(-1).reshape(16, keys)
    matches = torch.zeros(16, keys, dtype=torch.bool)
    for group in layout.groups:
        cells = group.cells((4, 4)).flatten()
        matches |= cells[:, None] & (
            cells if kind == "self" else torch.isin(torch.arange(77), torch.tensor(group.tokens))
        )
    assert_matches((attention * matches).sum(1), case["authors_code"][f"{kind}_mass_on_matches"])
    assert_matches(attention.amax(1), case["authors_code"][f"{kind}_row_max"])


@pytest.mark.parametrize("case", VECTORS["multidiffusion"])
def test_multidiffusion(case, gligen):
    channel, side = steps_of(4)[:, None, None], steps_of(64)
    latent = torch.sin(0.21 * side + 0.13 * side[:, None] + channel).float()
    backdrop = (0.5 * torch.cos(channel)).expand(4, 64, 64).float()
    method = MultiDiffusion(bootstrap=50 * case["bootstrap_steps"] // 4)
    regions = method.begin(layout_of(case | {"tokens": [1, 2]}), latent, torch.Generator(), lambda _: backdrop)
    sampler, timesteps = DiffusionSampler(gligen.model.schedule, Settings(sampler="ddim", steps=4)), []
    for stage in sampler.stages():
        parts = regions.split(latent, stage.step)
        guided = (
            0.3 * parts
            + 0.5 * parts.mean((2, 3), keepdim=True)
            + 7.5 * 0.02 * torch.arange(1.0, 4)[:, None, None, None]
        )
        latent = sampler.advance(latent[None], regions.merge(guided)[None], iter(()))[0]
        timesteps.append(stage.step.timestep)
    assert timesteps == case["authors_code"]["timesteps"]
    assert_matches(torch.stack([latent[:, y, x] for y, x in case["cells_yx"]]), case["authors_code"]["latent_at_cells"])
    assert_matches(latent.mean(), case["authors_code"]["mean"])
