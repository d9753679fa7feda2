"""A user's methods: by name, from a file, and from an installed package."""

import pytest
from user_plugin import INSIDE

from reground import InputError
from reground.methods import Loss, registry
from reground.methods.plugins import load_plugins, plugin_files
from reground.methods.registry import as_setting, build_methods, known_methods, register, source_digests

pytestmark = pytest.mark.usefixtures("plugin")


def setting(entry):
    return as_setting(build_methods([entry], {})[0])


def test_a_registered_method_is_stored_as_text_that_builds_it_again(tmp_path):
    load_plugins([tmp_path / "inside.py"])
    method = known_methods()["inside"](weight=3, levels=(1, 2))
    assert setting(method) == "inside:weight=3.0,levels='[1, 2]'"
    assert build_methods([setting(method)], {}) == (method,)
    assert plugin_files()[-1] == tmp_path / "inside.py"


def test_a_registered_function_gets_the_parameters_of_a_loss():
    function = register("seven")(lambda maps, layout: 7)
    [method] = build_methods(["seven:step_size=2"], {})
    assert (method.step_size, method.loss(None, None), setting(function)) == (2, 7, "seven")


def test_the_digest_follows_the_code_and_not_its_comments(tmp_path):
    digests = []
    for text in (INSIDE, INSIDE + "# a remark\n", INSIDE.replace("=10", "=11")):
        (tmp_path / "inside.py").write_text(text)
        load_plugins([tmp_path / "inside.py"])
        digests.append(source_digests(["refocus", "inside:weight=2"]))
    assert list(digests[0]) == ["inside"]
    assert digests[0] == digests[1] != digests[2]


def test_code_that_is_in_no_file_has_a_digest_too():
    def digest(text):
        exec(text, names := {"Loss": Loss, "__name__": "notebook"})
        return source_digests([names["mine"]])["mine"]

    cells = [
        f"class mine(Loss):\n    w: int = {w}\n    def loss(self, a, b): return {n}" for w, n in ("11", "12", "21")
    ]
    cells += [f"def make(n):\n    def mine(a, b): return n\n    return mine\nmine = make({n})" for n in (1, 2)]
    assert len(set(map(digest, cells))) == len(cells)
    assert digest(cells[0]) == digest(cells[0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nimport no_such_module", "inside.py, line 2: ModuleNotFoundError"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit(0)", "SystemExit"),
        ("x = 1", "registers no method"),
        (INSIDE.replace('"inside"', '"refocus"'), 'line 6: The method name "refocus" is taken'),
        (INSIDE.replace('"inside"', '"a+b"'), "cannot name a method"),
        (INSIDE.replace('("inside")', ""), "cannot name a method"),
        (INSIDE.replace("(Loss)", ""), "Inside is not a method"),
    ],
    ids=range(8),
)
def test_a_bad_plugin_is_named(tmp_path, text, message):
    (tmp_path / "inside.py").write_text(text)
    with pytest.raises(InputError, match=message):
        load_plugins([tmp_path / "inside.py"])


def test_two_files_cannot_share_a_name(tmp_path):
    (tmp_path / "other.py").write_text(INSIDE)
    with pytest.raises(InputError, match=r"other\.py.* is taken by Inside of .*inside\.py"):
        load_plugins([tmp_path / "inside.py", tmp_path / "other.py"])


def test_an_installed_package_adds_methods_and_a_broken_one_stops_only_itself(tmp_path, monkeypatch):
    (tmp_path / "lab_losses.py").write_text(INSIDE.replace('@register("inside")', ""))
    (metadata := tmp_path / "lab-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: lab\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[reground.methods]\nlab = lab_losses:Inside\nlost = no_such:Loss\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry._load_entry_points.cache_clear()
    assert [method.step_size for method in build_methods(["lab:step_size=3", "refocus"], {})] == [3, 4]
    with pytest.raises(InputError, match="no_such:Loss raised ModuleNotFoundError"):
        registry.method_class("lost")
