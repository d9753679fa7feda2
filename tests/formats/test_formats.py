import json
import time
import unicodedata

import pytest
from PIL import Image, ImageDraw
from PIL.PngImagePlugin import PngInfo
from support import DATA, PETS

from reground import InputError, Region, Scene, read_scenes, read_segments
from reground.formats.files import atomic_write
from reground.formats.images import read_record
from reground.formats.scene_lines import SceneLines
from reground.spec.scene import SCENE_VERSION

CAFE = {"prompt": "un café près de 東京", "regions": [{"phrase": "café", "box": [0.1, 0.2, 0.5, 0.6]}]}
LEFT, RIGHT = (0.0, 0.25, 0.5, 0.75), (0.75, 0.0, 1.0, 0.5)


def painted(mode, background, left, right=None):
    image = Image.new(mode, (64, 32), background)
    image.paste(left, (0, 8, 32, 24))
    if right is not None:
        image.paste(right, (48, 0, 64, 16))
    return image


def bounds(*regions):
    return Scene(prompt="", regions=regions).boxes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_a_scene_saved_on_windows_or_a_mac_reads_like_a_clean_one(tmp_path, encoding, form):
    text = unicodedata.normalize(form, json.dumps(CAFE, ensure_ascii=False, indent=1))
    (tmp_path / "A.JSON").write_text(text, encoding, newline="\r\n")
    assert read_scenes(tmp_path / "A.JSON") == [Scene(**CAFE)]


def test_a_file_of_scenes_may_have_a_bom_blank_lines_and_unicode_line_separators(tmp_path):
    lines = [json.dumps(CAFE, ensure_ascii=False), "", '{"prompt": "a\u2028b"}', " "]
    (tmp_path / "a.jsonl").write_text("\n".join(lines), "utf-8-sig", newline="\r\n")
    assert read_scenes(tmp_path / "a.jsonl") == [Scene(**CAFE), Scene(prompt="a\u2028b")]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.json", b'{\n"prompt": "x",\n}', "broken at line . ?, column"),
        ("a.json", b'{"prompt": "caf\xe9"}', "UTF-8"),
        ("a.json", b'{"prompt": "x", "prompt": "y"}', "twice"),
        ("a.json", b"[]", "one JSON object"),
        ("a.json", b"[" * 100_000, "nested"),
        ("a.json", b'{"prompt": "a", "canvas": [1%s, 9]}' % (b"0" * 400), "canvas"),
        ("a.json", rb'{"prompt": "a", "\ud83d": 1}', "half of an emoji"),
        ("a.json", rb'{"prompt": "a \ud83d"}', "half of an emoji"),
        ("a.json", rb'{"prompt": "a", "regions": [{"phrase": "\ud83d", "box": [0, 0, 1, 1]}]}', "half of an emoji"),
        ("a.json", rb'{"prompt": "a", "source_image": "\ud83d"}', "Cannot read"),
        ("a.json", b'{"prompt": "<lora:%s <lora:b:2>"}' % (b"a" * 9000), "b.safetensors:2"),
        ("a.json", b'{"scene": {"prompt": "a"}, "settings": {}, "model": {}, "version": 4}', "Upgrade"),
        ("a.json", b'{"prompt": "a", "regions": [%s{}]}' % (b"{}," * 1000), "1001 regions"),
        ("a.jsonl", b"\n", "empty"),
        ("a.jsonl", b'{"prompt": "x"}\n\n{"promt": "x"}', 'line 3: Unknown key "promt"'),
        ("a.png", b"not a picture", "Cannot read"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_named(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=message) as refusal:
        read_scenes(tmp_path / name)
    assert name.encode() in str(refusal.value).encode()


def test_a_tag_that_never_closes_is_refused_in_no_time():
    started = time.process_time()
    with pytest.raises(InputError, match="cut off"):
        Scene(prompt="<lora:" + "a" * 3000)
    assert time.process_time() - started < 1


def test_old_mac_line_ends_and_pasted_spaces_read_like_clean_ones(tmp_path):
    (tmp_path / "a.jsonl").write_bytes('{"prompt": "a\xa0cat "}\r{"prompt": "a  cat"}'.encode())
    assert [scene.prompt for scene in read_scenes(tmp_path / "a.jsonl")] == ["a cat"] * 2


def test_an_index_of_scenes_has_their_phrases_as_they_are_read(tmp_path):
    regions = [{"phrase": "bat (animal)", "box": LEFT}, {"action": "erase", "box": RIGHT}]
    lines = [{"prompt": "", "regions": regions}, {"version": SCENE_VERSION, "prompt": "", "regions": regions}]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, lines)))
    phrases = {scene.regions[0].phrase for scene in read_scenes(tmp_path / "a.jsonl")}
    assert SceneLines.index(tmp_path / "a.jsonl", 32).phrases == phrases


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def fail():
        with atomic_write(tmp_path / "a", overwrite=True) as file:
            file.write(b"half")
            raise OSError("disk full")

    (tmp_path / "a").write_bytes(b"old")
    with pytest.raises(OSError, match="disk full"):
        fail()
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a": b"old"}


def test_a_png_holds_its_request_and_the_text_that_other_tools_read(gligen, tmp_path):
    scene = PETS.replace(prompt="a cat\nSteps: 99 in 東京", negative_prompt="tree")
    result = gligen(scene, seed=5, steps=2, methods=["refocus:step_size=3"])
    result.save(tmp_path / "a.png")
    record = read_record(tmp_path / "a.png")
    assert (record.scene, record.settings, record.model) == (scene, result.settings, result.model)
    with Image.open(tmp_path / "a.png") as image:
        assert image.text["parameters"].splitlines() == [
            "a cat Steps: 99 in 東京",
            "Negative prompt: tree",
            "Steps: 2, Sampler: PLMS, CFG scale: 7.5, Seed: 5, Size: 64x64, Model: gligen-2023",
        ]


def test_a_png_cannot_make_us_read_a_file(tmp_path):
    painted("L", 0, 255).save(tmp_path / "private.png")
    scene = {"prompt": "", "control_image": str(tmp_path / "private.png")}
    chunks = PngInfo()
    chunks.add_text("reground", json.dumps({"scene": scene, "settings": {}, "model": {}}))
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png", pnginfo=chunks)
    with pytest.raises(InputError, match="Only embedded"):
        read_scenes(tmp_path / "a.png")
    with pytest.raises(InputError, match="holds no scene"):
        read_scenes(tmp_path / "private.png")


def test_files_of_every_released_version_open_whole():
    [scene] = read_scenes(DATA / "stored" / "scene-1.json")
    assert (scene.negative_prompt, scene.seed, scene.boxes) == ("ring", 3, [LEFT, RIGHT])
    record = read_record(DATA / "stored" / "image-1.png")
    assert record.scene == scene.replace(seed=None)
    assert (record.settings.seed, record.settings.gamma, record.model.model) == (3, 0.5, "shapes")
    assert record.settings.methods[0].startswith("refocus")


@pytest.mark.parametrize(
    "image",
    [
        painted("1", 0, 1),
        painted("L", 0, 1),
        painted("I;16", 0, 65535),
        painted("RGB", "black", "blue"),
        painted("RGB", "black", "white").convert("P"),
        painted("RGBA", (255, 255, 255, 0), (0, 0, 0, 255)),
    ],
    ids=lambda image: image.mode,
)
def test_masks_read_the_same_however_they_were_saved(tmp_path, image):
    (tmp_path / "masks").mkdir()
    image.save(tmp_path / "masks" / "cat.png")
    (tmp_path / "a.json").write_text(
        json.dumps({"prompt": "", "regions": [{"phrase": "cat", "mask": "masks\\cat.png"}]})
    )
    assert read_scenes(tmp_path / "a.json")[0].regions == (Region(phrase="cat", mask=painted("L", 0, 255)),)


def test_a_mask_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 3
    painted("L", 0, 255).rotate(180).save(tmp_path / "a.jpg", exif=exif)
    assert bounds(Region(phrase="cat", mask=tmp_path / "a.jpg")) == [LEFT]


def test_one_colour_of_a_mask_must_be_chosen(tmp_path):
    painted("RGB", "black", "red", "lime").save(tmp_path / "a.png")
    assert bounds(Region(phrase="cat", mask=f"{tmp_path}/a.png#00FF00")) == [RIGHT]
    with pytest.raises(InputError, match=r"several colours.*#ff0000, #00ff00"):
        Region(phrase="cat", mask=tmp_path / "a.png")
    with pytest.raises(InputError, match=r"empty.*#ff0000"):
        Region(phrase="cat", mask=f"{tmp_path}/a.png#0000ff")


@pytest.mark.parametrize(("mask", "message"), [(Image.new("L", (8, 8)), "empty"), ("nowhere.png", "nowhere.png")])
def test_an_unusable_mask_is_refused_by_name(mask, message):
    with pytest.raises(InputError, match=f'Region 1 \\("cat"\\).*{message}'):
        Scene(prompt="", regions=[{"phrase": "cat", "mask": mask}])


@pytest.mark.parametrize("phrases", [["cat", "dog"], ["", "cat", "dog"]])
@pytest.mark.parametrize("background", ["black", "white"])
def test_segments_pair_phrases_with_colours_by_size(phrases, background):
    regions = read_segments(painted("RGB", background, "red", "blue"), phrases)
    assert [region.phrase for region in regions] == ["cat", "dog"]
    assert bounds(*regions) == [LEFT, RIGHT]


def test_the_background_comes_first_even_when_it_is_small():
    image = Image.new("RGB", (64, 32), "red")
    ImageDraw.Draw(image).rectangle((48, 0, 63, 15), fill="black")
    assert bounds(*read_segments(image, ["sky", "cat"])) == [RIGHT, (0, 0, 1, 1)]
    with pytest.raises(InputError, match=r"2 colours .* for 3 phrases"):
        read_segments(image, ["", "cat", "dog"])
