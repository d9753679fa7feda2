"""Every command in docs/papers.md, on tiny random models and two cases of each benchmark."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import tiny_judges
from chats import reply
from diffusers import ControlNetModel, UNet2DConditionModel
from PIL import Image
from support import DATA, PETS, ROOT

from reground import Planner

HRS = "meta_prompt,obj1,obj2,obj3,obj4,"
TABLES = {
    "counting_prompts.csv": ("synthetic_prompt,n1,obj1,n2,obj2", "1,cat,1,dog"),
    "spatial_compositions_prompts.csv": (HRS + "rel1,rel2", "cat,dog,,,on the left of,"),
    "size_compositions_prompts.csv": (HRS + "rel1,rel2", "cat,dog,,,smaller,"),
    "colors_composition_prompts.csv": (HRS + "color1,color2,color3,color4", "cat,dog,,,red,blue,,"),
}
PROMPTS = ["a cat on the left of a dog", "the cat on the left of the dog"]


class Chat:
    name = "scripted"

    def __call__(self, messages, schema, check):
        if "operations" in str(schema):
            return json.dumps({"operations": [{"op": "add", "name": "sun", "box": [0, 0, 99, 99]}], "relations": []})
        return reply(cat=[(20, 60, 200, 260)], dog=[(300, 60, 500, 260)]) if schema else "a shiny thing at dusk"


def write_inputs():
    data = Path(shutil.copytree(DATA / "benchmarks", "data"))
    for name, (header, row) in TABLES.items():
        (data / name).write_text("\n".join([header, *(f"{prompt},{row}" for prompt in PROMPTS)]))
    rows = [f"{prompt},{category}" for category in ("Counting", "Positional") for prompt in PROMPTS]
    (data / "drawbench.csv").write_text("\n".join(["Prompts,Category", *rows]))
    for task in ("counting", "spatial"):
        (data / f"labels_{task}.json").write_text(json.dumps(dict.fromkeys(PROMPTS, ("cat", "dog"))))
    images = json.loads((data / "coco/instances_val2014.json").read_text())["images"]
    captions = [{"id": image["id"], "image_id": image["id"], "caption": "a room"} for image in images]
    for year in (2014, 2017):
        shutil.copy(data / "coco/instances_val2014.json", data / f"instances_val{year}.json")
        (data / f"captions_val{year}.json").write_text(json.dumps({"annotations": captions}))
    masks = data / "densediffusion/testset.json"  # the tiny detector spells, and reads only 14 letters
    masks.write_text(json.dumps({"1": {"textual_condition": "pets", "segment_descriptions": ["", "sheep", "dog"]}}))
    shutil.copytree(data / "densediffusion/testset_layout", data / "val2017")
    tifa = [record["caption"] for record in json.loads((data / "tifa/sample_question_answers.json").read_text())]
    layout = {"labels": ["cat", "dog"], "boxes": [(20, 60, 200, 260), (300, 60, 500, 260)]}
    Path("layouts.json").write_text(json.dumps(dict.fromkeys([*PROMPTS, *tifa], layout)))
    Path("scenes.jsonl").write_text(PETS.model_dump_json())
    Path("controlled.jsonl").write_text(PETS.replace(control_image=Image.radial_gradient("L")).model_dump_json())


@pytest.mark.slow
def test_each_command_runs_to_its_end(reground, monkeypatch, tmp_path):
    write_inputs()
    unet = UNet2DConditionModel.from_pretrained(DATA / "sd-2023/unet")
    ControlNetModel.from_unet(unet, conditioning_embedding_out_channels=(4, 8, 8)).save_pretrained(tmp_path / "control")
    monkeypatch.setattr(Planner, "from_pretrained", lambda *_, **__: Planner(Chat()))
    judges = dict.fromkeys(["clip", "pickscore"], tiny_judges.clip(tmp_path / "clip"))
    judges |= {"fid": tiny_judges.inception(tmp_path / "fid.pt"), "masks": tiny_judges.sam(tmp_path / "sam")}
    judges |= {"answers": tiny_judges.blip(tmp_path / "blip"), "choices": "sentence-transformers/all-MiniLM-L6-v2"}
    tiny = ["--model", DATA / "gligen-2023", "--steps", 1, "--device", "cpu", "--dtype", "float32"]
    scoring = [
        "--detector",
        tiny_judges.owl(tmp_path / "owl"),
        *(f"--judge={role}={name}" for role, name in judges.items()),
    ]
    added = {
        "compare": [*tiny, "-n", 1],
        "evaluate images": [*tiny, *scoring, "--seeds", 1],
        "evaluate": ["--limit", 2],
    }

    commands = re.findall(r"^reground (.*)", (ROOT / "docs/papers.md").read_text().replace("\\\n", " "), re.MULTILINE)
    for command in commands:
        flags = [flag for start, flags in added.items() if command.startswith(start) for flag in flags]
        arguments = [tmp_path / "control" if "/sd-controlnet" in word else word for word in shlex.split(command)]
        status, _, errors = reground(*arguments, *flags)
        assert status == 0, f"{command}\n{errors}"
    rows = {path.parent.name: json.loads(path.read_text())["variants"] for path in Path().glob("[ft]*/results.json")}
    assert [len(rows[name]) for name in ("fig-6b", "table-8a", "table-9", "table-11", "table-12")] == [10, 10, 10, 8, 8]
    assert {"ap", "clip_score", "fid", "pick_wins"} < rows["fig-6b"][5]["scores"].keys()
