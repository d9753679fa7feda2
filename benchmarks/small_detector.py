"""A very small CenterNet (Zhou et al., 2019), trained from scratch on a COCO file of square pictures."""

import json
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

SIDE, GRID = 64, 16  # of the input in pixels, and of the output in cells
STEPS, BATCH, LEARNING_RATE = 1000, 24, 5e-3
MOST_OBJECTS, MOST_DETECTIONS = 8, 20


def network(classes: int) -> nn.Module:
    """For each cell: a logit for each class's centre, the centre's offset, and the logarithm of the box's size."""
    layers: list[nn.Module] = []
    for inputs, outputs, stride, dilation in [
        (3, 16, 2, 1),
        (16, 32, 2, 1),
        (32, 32, 1, 1),
        (32, 32, 1, 2),
        (32, 32, 1, 3),
    ]:
        convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
    head = nn.Conv2d(32, classes + 4, 1)
    head.bias.data[:classes] = -4
    return nn.Sequential(*layers, head).to(memory_format=torch.channels_last)


def load(coco: dict, images: Path) -> tuple[Tensor, Tensor]:
    """The pixels, and for each picture rows of (class, x, y, width, height) in fractions. Padding has the class -1."""
    classes = [category["id"] for category in coco["categories"]]
    pixels, labels = [], torch.tensor([-1.0, 0, 0, 1, 1]).repeat(len(coco["images"]), MOST_OBJECTS, 1)
    for row, image in enumerate(coco["images"]):
        pixels.append(np.array(Image.open(images / image["file_name"]).resize((SIDE, SIDE), Image.Resampling.BOX)))
        for slot, label in enumerate(label for label in coco["annotations"] if label["image_id"] == image["id"]):
            x, y, width, height = (value / image["width"] for value in label["bbox"])
            values = [classes.index(label["category_id"]), x + width / 2, y + height / 2, width, height]
            labels[row, slot] = torch.tensor(values)
    return torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2) / 127.5 - 1, labels


def augmented(pixels: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Flipped, scaled by up to a fifth, and shifted by up to a tenth of the picture."""
    count = len(pixels)
    scale = (1 + 0.2 * (2 * torch.rand(count, 1) - 1)).repeat(1, 2)
    scale[:, 0] *= torch.randint(2, (count,)) * 2 - 1
    shift = 0.2 * (2 * torch.rand(count, 2) - 1)
    grid = F.affine_grid(torch.cat([torch.diag_embed(scale), shift[..., None]], 2), pixels.shape, align_corners=False)
    centres = ((2 * labels[..., 1:3] - 1 - shift[:, None]) / scale[:, None] + 1) / 2
    classes = labels[..., :1].where(((centres > 0) & (centres < 1)).all(-1, keepdim=True), -1)
    moved = torch.cat([classes, centres, labels[..., 3:] / scale[:, None].abs()], -1)
    return F.grid_sample(pixels, grid, padding_mode="border", align_corners=False), moved


def loss(output: Tensor, labels: Tensor) -> Tensor:
    """The paper's focal loss on a Gaussian around each centre, and L1 on the box at that centre."""
    rows, slots = (labels[..., 0] >= 0).nonzero(as_tuple=True)
    classes, centres, sizes = (
        labels[rows, slots, 0].long(),
        labels[rows, slots, 1:3] * GRID,
        labels[rows, slots, 3:] * GRID,
    )
    cells = centres.long().clamp(max=GRID - 1)
    along = (-(((torch.arange(GRID) - cells[..., None]) / (sizes[..., None] / 6)) ** 2) / 2).exp()
    logits, heat = output[:, :-4], torch.zeros(output[:, :-4].shape)
    heat = heat.index_put_((rows, classes), along[:, 1, :, None] * along[:, 0, None], accumulate=True).clamp(max=1)
    chance = logits.sigmoid()
    focal = torch.where(
        heat == 1, (1 - chance) ** 2 * F.softplus(-logits), (1 - heat) ** 4 * chance**2 * F.softplus(logits)
    )
    boxes = output[rows, -4:, cells[:, 1], cells[:, 0]] - torch.cat([centres - cells, (sizes / 6).log()], 1)
    return (focal.sum() + boxes.abs().sum()) / len(rows)


def train(coco: dict, images: Path, seed: int, rows: list[int] | None = None) -> nn.Module:
    """Each batch is drawn from `rows`, which may repeat pictures."""
    torch.manual_seed(seed)
    pixels, labels = load(coco, images)
    model, pool = network(len(coco["categories"])), torch.tensor(rows or range(len(pixels)))
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=STEPS, pct_start=0.1)
    for _ in range(STEPS):
        batch = pool[torch.randint(len(pool), (BATCH,))]
        seen, truth = augmented(pixels[batch], labels[batch])
        optimizer.zero_grad()
        loss(model(seen.contiguous(memory_format=torch.channels_last)), truth).backward()
        optimizer.step()
        schedule.step()
    return model.eval()


@torch.no_grad()
def detect(model: nn.Module, coco: dict, images: Path, results: Path) -> None:
    """Write COCO results: the highest local peaks of each picture."""
    found = []
    for image, output in zip(coco["images"], model(load(coco, images)[0]), strict=True):
        heat = output[:-4].sigmoid()
        scores, places = (heat * (heat == F.max_pool2d(heat, 3, 1, 1))).flatten().topk(MOST_DETECTIONS)
        for score, name, row, column in zip(scores.tolist(), *torch.unravel_index(places, heat.shape), strict=True):
            centre, size = output[-4:-2, row, column] + torch.stack([column, row]), 6 * output[-2:, row, column].exp()
            box = (torch.cat([centre - size / 2, size]) * image["width"] / GRID).tolist()
            found.append(
                {"image_id": image["id"], "category_id": coco["categories"][name]["id"], "bbox": box, "score": score}
            )
    results.write_text(json.dumps(found))
