"""Messages, the keyboard, small screens and assistive technology, in Chromium."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from flux_families import loaded
from playwright.sync_api import expect
from studio_page import DESKTOP, PHONE, button, generate, point, setting
from studio_server import serving


def refused_at(page, control):
    """The message after Generate, which must be just under `control`."""
    button(page, "Generate").click()
    expect(control).to_have_attribute("aria-invalid", "true")
    expect(control).to_be_in_viewport()
    above, below = control.bounding_box(), page.locator("#problem").bounding_box()
    assert 0 <= below["y"] - above["y"] - above["height"] < 20
    return page.locator("#problem")


def test_an_error_is_at_its_control_until_it_is_mended_and_text_stays_text(page):
    page.get_by_label("Box 2", exact=True).click()
    page.get_by_label("Right").fill("0.1")
    page.get_by_label("Box 1", exact=True).click()
    expect(refused_at(page, page.get_by_label("Left"))).to_contain_text("The box is reversed")
    expect(page.locator("#details legend")).to_have_text("Box 2")
    button(page, "Undo").click()
    expect(page.locator("#problem")).to_have_count(0)

    (label := page.get_by_label("Box 3", exact=True)).fill("<img src=x onerror=alert(1)>")
    expect(refused_at(page, label)).to_contain_text("<img src=x onerror=alert(1)>")
    assert page.locator("#box-list img, #regions img").count() == 0
    label.fill("ring")

    (steps := setting(page, "steps")).fill("600")
    page.locator("#settings summary").click()
    expect(refused_at(page, steps)).to_contain_text("limit of 150")
    steps.fill("5")
    expect(page.locator("#problem, [aria-invalid]")).to_have_count(0)


def test_an_empty_setting_shows_the_value_in_force(page):
    setting(page, "preset").select_option("fast")
    page.get_by_label("Compare").select_option("other")
    expect(setting(page, "reuse", "against")).to_have_attribute("placeholder", "2")
    setting(page, "preset", "against").select_option("gligen")
    expect(setting(page, "reuse", "against")).to_have_attribute("placeholder", "1")
    expect(setting(page, "gamma", "against")).to_have_attribute("placeholder", "0.3")
    setting(page, "wiring").select_option("sequential")
    page.get_by_label("Compare").select_option("gligen")
    expect(setting(page, "wiring").locator(":checked")).to_have_text("Both")


def test_a_transformer_gets_only_its_controls(open_page, tmp_path):
    with serving(loaded("klein"), tmp_path) as address:
        page = open_page(address=address)
        expect(page.locator('[name="settings.steps"]')).to_have_count(1)
        expect(page.locator('[name$=".wiring"], [value="pndm"], [value="gligen"]')).to_have_count(0)
        expect(page.locator('#methods [value="bind"]')).to_have_count(1)
        expect(page.locator('#methods [value="refocus"]')).to_have_count(0)


def test_the_canvas_is_one_tab_and_one_key_away(page):
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#canvas")).to_be_focused()


def test_a_small_phone_has_a_hint_large_fields_and_no_overflow(open_page):
    page = open_page(PHONE)
    page.get_by_label("Compare").select_option("other")
    setting(page, "steps", "against")
    page.get_by_label("Box 1", exact=True).tap()
    expect(page.get_by_text("Tap a box to select it")).to_be_visible()
    sizes = page.locator("input, select, textarea").evaluate_all(
        "all => all.map(one => getComputedStyle(one).fontSize)"
    )
    assert (set(sizes), page.evaluate("document.documentElement.scrollWidth")) == ({"16px"}, 320)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_axe_finds_nothing_serious(open_page, scheme):
    page = open_page(DESKTOP | {"color_scheme": scheme})
    page.get_by_label("Compare").select_option("other")
    setting(page, "steps").fill("4")
    setting(page, "gamma", "against").fill("0")
    generate(page)
    page.mouse.click(*point(page, 0.25, 0.3, ".frame"))
    page.get_by_label("Box 1", exact=True).fill("cat")
    refused_at(page, page.get_by_label("Box 1", exact=True))
    violations = Axe().run(page).response["violations"]
    serious = [found for found in violations if found["impact"] in ("serious", "critical")]
    assert [(found["id"], [node["target"] for node in found["nodes"]]) for found in serious] == []
