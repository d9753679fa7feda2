"""The block, the grounding tokens and the gate schedule against values from GLIGEN's authors' code."""

import pytest
import torch
from diffusers.models.attention import BasicTransformerBlock
from diffusers.models.embeddings import GLIGENTextBoundingboxProjection
from support import VECTORS, assert_matches

from reground import Settings
from reground.backbones.unet.block import Context, context_keys_values, run_block
from reground.backbones.unet.grounding import box_features, grounding_tokens
from reground.methods import Area, Group, Layout


def wave(rows, columns, pitch):
    return torch.sin(pitch * torch.arange(1.0, rows + 1).double()[:, None] * torch.arange(1.0, columns + 1)).float()


def filled(module, scale):
    for number, (name, parameter) in enumerate(sorted(module.named_parameters())):
        index = torch.arange(parameter.numel()).double()
        values = scale * torch.sin(0.37 * index + index**2 % 101 + 1.3 * number)
        values += "norm" in name and name.endswith("weight")
        values = {"fuser.alpha_attn": 0.8, "fuser.alpha_dense": -0.6}.get(name, values)
        parameter.data = torch.as_tensor(values).float().reshape(parameter.shape)
    return module


def test_grounding_tokens():
    [case] = VECTORS["grounding_tokens"]
    assert_matches(box_features(torch.tensor(case["boxes"]))[0], case["authors_code"]["fourier_of_first_box"])
    net = filled(GLIGENTextBoundingboxProjection(6, 6), 0.1)
    assert_matches(grounding_tokens(net, wave(2, 6, 0.45), [case["boxes"]], slots=3)[0], case["authors_code"]["tokens"])


def test_box_features_stay_exact_in_a_bfloat16_model():
    [case] = VECTORS["grounding_tokens"]
    net, seen = GLIGENTextBoundingboxProjection(6, 6).bfloat16(), []
    net.linears.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    grounding_tokens(net, wave(2, 6, 0.45), [case["boxes"]])
    assert (seen[0][1, 6:] - torch.tensor(case["authors_code"]["fourier_of_first_box"])).abs().max() < 0.004


BLOCK = VECTORS["block"][0]["authors_code"] | VECTORS["block"][0]["formula"]


@pytest.mark.parametrize("name", BLOCK)
def test_block(name):
    wiring, _, gate = name.split("_")
    block = filled(BasicTransformerBlock(8, 2, 4, cross_attention_dim=6, attention_type="gated"), 0.3)
    context = Context(
        context_keys_values(block, "", wave(5, 6, 0.45)[None], wave(2, 6, 1.1)[None]), wiring, float(gate)
    )
    assert_matches(run_block(block, "", wave(3, 8, 0.7)[None], (1, 3), context)[0], BLOCK[name])


@pytest.mark.parametrize("case", VECTORS["gate_schedule"])
def test_gate_schedule(case):
    settings = Settings(steps=case["steps"], gamma=case["stages"][0], gamma_decay=case["stages"][1])
    assert_matches(settings.gates(), case["authors_code"])


def test_boxes_cover_the_cells_of_gligens_inpainting_mask():
    [case] = VECTORS["inpainting_mask"]
    cells = Layout((Group((), tuple(Area(box) for box in case["boxes"])),)).cells((64, 64)).nonzero()
    found = {"zero_cells": len(cells)}
    found["first_last_row"], found["first_last_column"] = torch.stack(cells.aminmax(dim=0), 1).tolist()
    assert found == case["authors_code"]
