"""Loaders and scorers, without generating anything."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from support import DATA

from reground import InputError, Region, Scene
from reground.evaluation.benchmark import Case, percentages, total
from reground.evaluation.benchmarks import load_benchmark, open_benchmark
from reground.evaluation.benchmarks.boxes import by_size_and_overlap
from reground.evaluation.benchmarks.hrs import colour_name
from reground.evaluation.benchmarks.nsr1k import cases_to_rewrite, write_captions
from reground.evaluation.layouts import Layouts, read_layouts, score_layouts, with_layouts
from reground.spec import rasters
from reground.verification.detection import Detection

EXCERPTS = DATA / "benchmarks"
A, B, C = (0, 0, 100, 100), (200, 200, 400, 400), (420, 100, 500, 150)
COUNTING = """synthetic_prompt,n1,obj1,n2,obj2
"two mugs, steaming",2,cup,0,
a bear and forks,1,teddy bear,2,fork
kites and more kites,5,kite,2,kite
"""
COUNTING_LAYOUTS = {
    "two mugs, steaming": {"labels": ["cup", "Cup", "table"], "boxes": [A, B, C]},
    "a bear and forks": {"labels": ["teddy_bear", "fork_1", "sun"], "boxes": [A, B, [9, 9]]},
    "kites and more kites": {"labels": ["kite"] * 4, "boxes": [A, B, C, [400, 0, 600, 50]]},
}


def score(benchmark, tallies):
    return benchmark.summarize(total(tallies))


def counting_scores(reground, text=COUNTING, layouts=COUNTING_LAYOUTS):
    Path("counting_prompts.csv").write_bytes(text.encode())
    Path("layouts.json").write_text(json.dumps(layouts))
    return reground("evaluate", "layouts", "hrs-counting", "--data", ".", "--layouts", "layouts.json", "--json")


def test_hrs_counting_averages_the_three_levels(reground):
    scores = json.loads(counting_scores(reground)[1])
    expected = {"precision": (1 + 1 + 2 / 4) / 3, "recall": (1 + 2 / 3 + 1) / 3, "f1": (1 + 4 / 5 + 4 / 6) / 3}
    expected |= {"accuracy": 1 / 3, "format": 2 / 3, "validity": 1 / 3}
    assert {name: scores[name] / 100 for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + COUNTING.replace("\n", "\r\n") + ",,,,\r\n",
        "sep=;\n" + COUNTING.replace(",", ";").replace("mugs;", "mugs,").replace(";2;", ";2,0;"),
        "HRS counting\n\n" + COUNTING.replace(",", "\t").replace("mugs\t", "mugs,").replace("n1", " N1 "),
    ],
    ids=["excel", "european", "titled"],
)
def test_a_table_saved_by_a_spreadsheet_scores_the_same(reground, text):
    assert counting_scores(reground, text) == counting_scores(reground)


@pytest.mark.parametrize(
    ("text", "layouts", "message"),
    [
        (COUNTING.replace("n2", "count"), COUNTING_LAYOUTS, "no column n2"),
        (COUNTING.replace(",5,", ",five,"), COUNTING_LAYOUTS, 'line 4: n1 is "five"'),
        (COUNTING.replace(",0,", ",0,,x"), COUNTING_LAYOUTS, "line 2 has more cells"),
        (COUNTING, {"other": {"labels": [], "boxes": []}}, "no layout for any case"),
        (COUNTING, {"a bear and forks": {"boxes": []}}, "layouts.json lacks 'labels'"),
        (COUNTING, {"a bear and forks": {"labels": ["fork"], "boxes": [[0, 0, np.nan, 9]]}}, "NaN is not a number"),
    ],
    ids=range(6),
)
def test_what_is_missing_is_named(reground, text, layouts, message):
    status, output, errors = counting_scores(reground, text, layouts)
    assert (status, output, message in errors) == (2, "", True), errors


def test_a_row_with_no_layout_is_named_and_counts_as_wrong(reground):
    _, output, errors = counting_scores(reground, layouts=dict(list(COUNTING_LAYOUTS.items())[1:]))
    assert (json.loads(output)["missing"], json.loads(output)["accuracy"]) == (["two mugs, steaming"], 0)
    assert "two mugs, steaming" in errors


@pytest.mark.parametrize(
    ("task", "row", "layout", "passes"),
    [
        ("spatial", "cat,dog,,,on the left of,", [("cat", A), ("dog", B)], True),
        ("spatial", "cat,dog,,,on the left of,", [("cat", A), ("dog", A)], False),
        ("spatial", "cat,dog,,,on the left of,", [("cat", A), ("dog", B), ("cat", C)], False),
        ("spatial", "cat,dog,,,on the left of,", [("cat", A)], False),
        ("spatial", "cat,dog,,,beneath,", [("cat", (0, 0, 500, 500)), ("dog", B)], True),
        ("spatial", "cat,dog,car,,among,", [("cat", B), ("dog", C), ("car", A)], True),
        ("spatial", "cat,dog,car,,among,", [("cat", A), ("dog", C), ("car", B)], False),
        ("spatial", "cat,dog,car,bus,over,on the left of", [("cat", A), ("dog", A), ("car", B), ("bus", C)], True),
        ("spatial", "cat,dog,car,bus,over,on the left of", [("cat", A), ("dog", C), ("car", B), ("bus", C)], False),
        ("size", "cat,dog,car,,bigger,smaller", [("cat", A), ("dog", C), ("car", B)], True),
        ("size", "cat,dog,car,bus,bigger,smaller", [("cat", A), ("dog", C), ("car", B), ("bus", B)], False),
    ],
)
def test_hrs_relations(tmp_path, task, row, layout, passes):
    (tmp_path / f"{task}_compositions_prompts.csv").write_text(f"meta_prompt,obj1,obj2,obj3,obj4,rel1,rel2\np,{row}\n")
    assert score_layouts(load_benchmark(f"hrs-{task}", tmp_path), Layouts({"p": [layout]}))["accuracy"] == 100 * passes


def test_hrs_colour_is_judged_by_label_in_layouts_and_by_hue_in_images(tmp_path):
    header = "meta_prompt,obj1,obj2,obj3,obj4,color1,color2,color3,color4"
    (tmp_path / "colors_composition_prompts.csv").write_text(f"{header}\np,cat,dog,,,blue,yellow,,\n")
    benchmark = load_benchmark("hrs-color", tmp_path)
    layouts = ([("blue cat", A), ("yellow dog", B)], [("yellow cat", A), ("blue dog", B)])
    assert [score_layouts(benchmark, Layouts({"p": [layout]}))["accuracy"] for layout in layouts] == [100, 0]
    found = [Detection("cat", A, 1), Detection("dog", B, 1)]
    evidence = SimpleNamespace(
        image=Image.new("RGB", (4, 4), "blue"), detections=found, masks=lambda _: np.ones((2, 4, 4), bool)
    )
    assert score(benchmark, [benchmark.score_image(benchmark.cases[0], evidence)]) == {"accuracy": 50}
    assert [colour_name(np.array(hues)) for hues in ([0, 0], [0, 20], [30], [60], [5, 175], [150])] == [
        "red",
        "orange",
        "yellow",
        "green",
        "blue",
        "red",
    ]


def test_drawbench(tmp_path):
    (tmp_path / "drawbench.csv").write_text(
        "Prompts,Category\nTwo owls.,Counting\nAn owl underneath a hat.,Positional\nx,Text\n"
    )
    (tmp_path / "labels_counting.json").write_text('{"Two owls.": ["owl", "owl"]}')
    (tmp_path / "labels_spatial.json").write_text('{"An owl underneath a hat.": ["Owl", "Hat"]}')
    layouts = Layouts({"Two owls.": [[("owl", A)]], "An owl underneath a hat.": [[("owl", B), ("hat", A)]]})
    assert score_layouts(load_benchmark("drawbench-counting", tmp_path), layouts)["recall"] == 50
    assert score_layouts(load_benchmark("drawbench-spatial", tmp_path), layouts)["accuracy"] == 100


@pytest.mark.parametrize(("task", "correct", "count"), [("counting", 50, 62), ("spatial", 10, 22)])
def test_nsr1k_excerpt(task, correct, count):
    scores = score_layouts(
        load_benchmark(f"nsr1k-{task}", EXCERPTS), read_layouts(EXCERPTS / f"nsr1k/llama-13b.{task}.json")
    )
    assert (scores["layouts"], scores["accuracy"]) == (count, pytest.approx(100 * correct / count))


COUNTED = {"id": 1, "prompt": "p", "sub-type": "comparison", "num_object": [["cat", 2], ["dog", 1]]}
COUNTED |= {"object_list": [["cat", [0, 0, 0.5, 0.5]]]}
PLACED = {"id": 1, "prompt": "p", "obj1": ["cat", [0, 0, 0.5, 0.5]], "obj2": ["dog", [0.5, 0, 0.5, 1]]}
PLACED |= {"relation": "left"}
ASKED = {"id": "a", "caption": "a cat", "question": "a cat?", "choices": ["yes", "no"], "answer": "yes"}
ASKED |= {"element_type": "animal"}
FILES = {
    "hrs-counting": {"counting_prompts.csv": COUNTING},
    "drawbench-counting": {
        "drawbench.csv": "Prompts,Category\nTwo cafés.,Counting",
        "labels_counting.json": '{"Two cafés.": ["café", "café"]}',
    },
    "nsr1k-counting": {"counting.val.json": json.dumps([COUNTED])},
    "nsr1k-spatial": {"spatial.val.json": json.dumps([PLACED])},
    "tifa": {"question_answers.json": json.dumps([ASKED, ASKED])},
}


def retyped(folder, benchmark, old="", new=""):
    """The cases, with the first `old` in each file replaced."""
    assert any(old in text for text in FILES[benchmark].values())
    for name, text in FILES[benchmark].items():
        (folder / name).write_text(text.replace(old, new, 1), "utf-8")
    return load_benchmark(benchmark, folder).cases


@pytest.mark.parametrize(
    ("benchmark", "old", "new"),
    [
        ("hrs-counting", "teddy bear", "Teddy\xa0bear."),
        ("drawbench-counting", ",Counting", ",\uff43ounting."),
        ("drawbench-counting", "cafés.,", "cafe\u0301s.,"),
        ("drawbench-counting", '["café"', '[" Cafe\u0301. "'),
        ("nsr1k-counting", "comparison", "Comparison"),
        ("nsr1k-counting", '"cat", 2', '"Cat ", "2"'),
        ("nsr1k-spatial", "left", " Left."),
        ("tifa", "animal", "Animal "),
        ("tifa", '"a cat"', '"a\xa0cat "'),
        ("tifa", '"answer": "yes"', '"answer": "Yes."'),
    ],
)
def test_a_name_typed_another_way_gives_the_same_cases(tmp_path, benchmark, old, new):
    assert retyped(tmp_path, benchmark, old, new) == retyped(tmp_path, benchmark)


@pytest.mark.parametrize(
    ("benchmark", "old", "new", "message"),
    [
        ("drawbench-counting", '["café", "café"]', '"café"', '"Two cafés." has no list of classes'),
        ("nsr1k-counting", '"cat", 2', '"cat", 2.5', "Record 1: A count is 2.5"),
        ("nsr1k-spatial", "left", "behind", 'Record 1: The relation is "behind"'),
        ("nsr1k-spatial", "[0, 0,", "[NaN, 0,", "NaN is not a number"),
        ("nsr1k-spatial", "[0, 0, 0.5, 0.5]", "[0, 0, 200, 100]", "not in fractions"),
        ("tifa", '"a cat?"', "null", "lacks its question"),
    ],
)
def test_a_record_that_could_not_be_scored_is_named(tmp_path, benchmark, old, new, message):
    with pytest.raises(InputError, match=rf"\.json: .*{message}"):
        retyped(tmp_path, benchmark, old, new)


def test_nsr1ks_own_boxes_score_as_detections_of_themselves():
    benchmark = load_benchmark("nsr1k-counting", EXCERPTS)
    plain = [case for case in benchmark.cases if not case.truth.is_comparison]
    evidence = [
        SimpleNamespace(detections=[Detection(r.phrase, r.box, 1) for r in case.scene.regions]) for case in plain
    ]
    assert set(score(benchmark, list(map(benchmark.score_image, plain, evidence))).values()) == {100}


def test_faulty_layouts_become_valid_scenes_with_a_note(reground):
    counting_scores(reground)
    benchmark = with_layouts(load_benchmark("hrs-counting", Path()), read_layouts(Path("layouts.json")))
    assert [region.phrase for region in benchmark.cases[1].scene.regions] == ["teddy bear", "fork"]
    assert benchmark.cases[2].scene.boxes[3] == pytest.approx((312 / 512, 0, 1, 50 / 512), abs=1e-5)
    assert benchmark.notes[0].startswith("2 layouts")


def test_coco_takes_the_first_caption_and_coco_drop_half_the_classes(tmp_path):
    truth = json.loads(
        Path(shutil.copy(EXCERPTS / "coco/instances_val2014.json", tmp_path / "instances_val2017.json")).read_text()
    )
    captions = [
        {"id": -n, "image_id": image["id"], "caption": f"take {n}"} for image in truth["images"] for n in (1, 3, 2)
    ]
    with pytest.raises(InputError, match=r"no captions_val2017\.json"):
        load_benchmark("coco2017", tmp_path)
    (tmp_path / "captions_val2017.json").write_text(json.dumps({"annotations": captions}))
    whole, dropped = (load_benchmark(name, tmp_path).cases for name in ("coco2017", "coco-drop"))
    assert {case.scene.prompt for case in whole + dropped} == {"take 3"}
    assert sum(len(case.scene.regions) for case in whole) == len(truth["annotations"]) - 43  # one image is over 30
    for before, after in zip(whole, dropped, strict=True):
        classes, kept = ({region.phrase for region in case.scene.regions} for case in (before, after))
        assert len(kept) == len(classes) - len(classes) // 2
        assert after.scene.regions == tuple(region for region in before.scene.regions if region.phrase in kept)


def test_tifa_reproduces_its_published_sample():
    benchmark, answers = (
        load_benchmark("tifa", EXCERPTS),
        json.loads((EXCERPTS / "tifa/sample_answers.json").read_text()),
    )
    tallies = [
        benchmark.score_image(
            case, SimpleNamespace(answer=lambda question, _, case=case: answers[f"{case.id} {question}"])
        )
        for case in benchmark.cases
    ]
    scores = score(benchmark, tallies)
    assert [scores[name] for name in ("tifa", "tifa animal/human", "tifa counting")] == pytest.approx(
        [81.25, 75, 100 / 3]
    )


def test_mask_iou_and_the_mask_that_is_left_out():
    benchmark = load_benchmark("densediffusion", EXCERPTS)
    assert ([case.id for case in benchmark.cases], benchmark.notes[0][:19]) == (["0", "1"], "Mask 57 is left out")
    sheep, dog = benchmark.cases[1].scene.regions
    found, mask = [Detection(sheep.phrase, A, 1), Detection(dog.phrase, A, 1)], np.asarray(rasters.decode(sheep.mask))
    tally = benchmark.score_image(benchmark.cases[1], SimpleNamespace(detections=found, masks=lambda _: [mask, mask]))
    assert score(benchmark, [tally]) == {"mask_iou": 50}


def test_brackets_in_a_published_prompt_are_drawn_as_text(reground):
    counting_scores(
        reground, COUNTING.replace("steaming", "(hot)"), {"two mugs, (hot)": {"labels": ["cup"], "boxes": [A]}}
    )
    case = open_benchmark("hrs-counting", Path(), Path("layouts.json"), None).cases[0]
    assert (case.scene.prompt, len(case.scene.regions)) == (r"two mugs, \(hot\)", 1)


def test_boxes_are_grouped_by_size_and_by_how_much_of_them_is_covered():
    boxes = [(0, 0, 0.5, 0.5), (0.4, 0.4, 0.5, 0.6), (0.7, 0.7, 1, 1)]
    case = Case("0", Scene(prompt="", regions=[Region(phrase="cat", box=box) for box in boxes]), ("cat",), None)
    scores = percentages(by_size_and_overlap(case, [0.9, 0.4, 0.6]))
    assert {name.removeprefix("mean_iou "): value for name, value in scores.items() if "iou" in name} == pytest.approx(
        {"large": 90, "small": 40, "medium": 60, "light overlap": 90, "heavy overlap": 40, "no overlap": 60}
    )
    assert (scores["instance_success small"], scores["instance_success medium"]) == (0, 100)


def test_captions_are_kept_when_the_language_model_fails(tmp_path):
    cases, path, asked = cases_to_rewrite(EXCERPTS, "spatial")[:3], tmp_path / "captions.json", []

    def embellish(prompt):
        asked.append(prompt)
        if len(asked) == 3:
            raise KeyboardInterrupt
        return prompt.upper()

    planner = SimpleNamespace(chat=SimpleNamespace(name="m"), embellish=embellish)
    with pytest.raises(KeyboardInterrupt):
        write_captions(path, cases, planner, False, list)
    write_captions(path, cases, planner, False, list)
    assert (len(asked), json.loads(path.read_text())["captions"]) == (4, {c.id: c.scene.prompt.upper() for c in cases})
    planner.chat.name = "another"
    with pytest.raises(InputError, match="written by m"):
        write_captions(path, cases, planner, False, list)
