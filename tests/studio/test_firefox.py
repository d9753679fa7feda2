"""The main path in Firefox. Playwright cannot drive a distribution's build, so Selenium does."""

import shutil

import pytest
from PIL import Image
from selenium.webdriver import ActionChains, Firefox, FirefoxOptions, FirefoxService, Keys
from selenium.webdriver.support.wait import WebDriverWait

from reground.formats.images import read_record
from reground.spec.boxes import iou
from reground.verification.shapes import detect

FIREFOX, DRIVER = shutil.which("firefox-esr") or shutil.which("firefox"), shutil.which("geckodriver")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not (FIREFOX and DRIVER), reason="needs Firefox and geckodriver")]

OFF = [
    "app.normandy.enabled",
    "app.update.auto",
    "browser.safebrowsing.downloads.remote.enabled",
    "datareporting.healthreport.uploadEnabled",
    "datareporting.policy.dataSubmissionEnabled",
    "extensions.update.enabled",
    "network.captive-portal-service.enabled",
    "network.connectivity-service.enabled",
    "toolkit.telemetry.enabled",
]


@pytest.fixture
def firefox(server, tmp_path):
    options = FirefoxOptions()
    options.binary_location = FIREFOX
    options.add_argument("-headless")
    preferences = {
        "network.dns.disabled": True,
        "browser.download.folderList": 2,
        "browser.download.dir": str(tmp_path),
    }
    for name, value in (dict.fromkeys(OFF, False) | preferences).items():
        options.set_preference(name, value)
    with Firefox(options, FirefoxService(DRIVER)) as driver:
        driver.set_window_size(1360, 900)
        driver.implicitly_wait(60)
        driver.get(server.address)
        yield driver


def test_boxes_are_drawn_undone_generated_and_downloaded(firefox, tmp_path):
    def find(selector):
        return firefox.find_element("css selector", selector)

    def drag(x0, y0, x1, y1):
        canvas, actions = find("body.ready #canvas"), ActionChains(firefox)
        start, end = ([round((share - 0.5) * canvas.size["width"]) for share in at] for at in ((x0, y0), (x1, y1)))
        actions.move_to_element_with_offset(canvas, *start).click_and_hold()
        return actions.move_to_element_with_offset(canvas, *end).release()

    find("body.ready #clear").click()
    find("#prompt").send_keys("a green triangle and a purple ring on sand")
    find('[name="settings.seed"]').send_keys("0")
    wanted = {"green triangle": (0.1, 0.5, 0.5, 0.9), "purple ring": (0.55, 0.05, 0.95, 0.45)}
    for phrase, box in wanted.items():
        drag(*box).send_keys(phrase, Keys.ENTER).perform()
    drag(0.3, 0.7, 0.7, 0.7).key_down(Keys.CONTROL).send_keys("z").key_up(Keys.CONTROL).perform()
    firefox.refresh()
    find("body.ready #generate").click()
    find("figure a").click()
    [png] = WebDriverWait(firefox, 60).until(lambda _: [path for path in tmp_path.glob("*.png") if path.stat().st_size])
    assert [region.phrase for region in read_record(png).scene.regions] == list(wanted)
    assert [iou(found.box, wanted[found.label]) > 0.7 for found in detect(Image.open(png))] == [True, True]
    find('[value="brush"]').click()
    drag(0.6, 0.6, 0.8, 0.8).perform()
    assert find(".mask:not([hidden]) div").is_displayed()
