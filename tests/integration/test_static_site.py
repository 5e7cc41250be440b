"""The site and the replay page: their content, and their behavior in Chromium and Firefox."""

import base64
import io
import itertools
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from selenium import webdriver
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.pointer_input import PointerInput
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from arena import ArenaError
from arena.drawing.render import save
from arena.tournaments import site, tournament
from arena.tournaments.watching import watch

pytestmark = pytest.mark.slow

MARKUP_NAME = "</script><b>=1"
LONG_NAME = "Bartholomew_Simpson"
PROGRAMS = {"chromium": ("chromium", "chromedriver"), "firefox": ("firefox-esr", "geckodriver")}


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    root = tmp_path_factory.mktemp("sites")
    (root / "bot.py").write_text("def act(view):\n    print('secret output')\n    raise ValueError('secret fault')")
    students = [f"{name}=random" for name in (LONG_NAME, "李小龙", *(f"a student {index}" for index in range(12)))]
    tournament(
        [f"{MARKUP_NAME}=expert", "pursuit", root / "bot.py", *students], rounds=2, knockout=8, out=root / "duel"
    )
    tournament(["expert", "straight"], game="evasion", rounds=4, out=root / "evasion")
    tournament(["random", "random"], game="classic/tictactoe-v3", rounds=4, out=root / "board")
    players = [f"{MARKUP_NAME}=random", *students[:3]]
    tournament(players, game="openspiel/leduc_poker", set={"players": 3}, rounds=2, out=root / "cards")
    for name in ("duel", "evasion", "board", "cards"):
        site(root / name, to=root / "site" / name)
    return root / "site"


class Browser:
    """A WebDriver session that collects the errors of its pages' scripts."""

    def __init__(self, driver, is_dark):
        self.driver = driver
        self.is_dark = is_dark
        self.errors = []
        driver.script.add_javascript_error_handler(lambda entry: self.errors.append(entry.text))

    def open_page(self, path, width=1280, height=800):
        viewport = {"width": width, "height": height}
        self.driver.browsing_context.set_viewport(context=self.driver.current_window_handle, viewport=viewport)
        self.driver.get(Path(path).absolute().as_uri())

    def evaluate(self, expression):
        return self.driver.execute_script(f"return {expression}")

    def find_element(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def get_text(self, selector):
        return self.find_element(selector).text

    def list_boxes(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({selector!r})].map(item => item.getBoundingClientRect())")

    def press_keys(self, *keys):
        webdriver.ActionChains(self.driver).send_keys(*keys).perform()


@pytest.fixture(scope="module", params=PROGRAMS)
def browser_session(request):
    """Chromium with a light color scheme, and Firefox with a dark one."""
    binary, driver_binary = map(shutil.which, PROGRAMS[request.param])
    if not binary or not driver_binary:
        pytest.skip(f"needs {' and '.join(PROGRAMS[request.param])} on the PATH")
    is_firefox = request.param == "firefox"
    options = webdriver.FirefoxOptions() if is_firefox else webdriver.ChromeOptions()
    options.binary_location = binary
    options.enable_bidi = True
    options.add_argument("--headless")
    if is_firefox:
        options.set_preference("layout.css.prefers-color-scheme.content-override", 0)
        driver = webdriver.Firefox(options, webdriver.FirefoxService(driver_binary))
    else:
        for argument in ("--no-sandbox", "--disable-dev-shm-usage", "--blink-settings=preferredColorScheme=1"):
            options.add_argument(argument)
        driver = webdriver.Chrome(options, webdriver.ChromeService(driver_binary))
    with driver:
        yield Browser(driver, is_dark=is_firefox)


@pytest.fixture
def browser(browser_session):
    browser_session.errors.clear()
    yield browser_session
    assert not browser_session.errors


def test_site_pages_have_valid_links_and_no_private_text(sites):
    pages = list(sites.rglob("*.html"))
    assert len(pages) > 150
    for page in pages:
        text = page.read_text(encoding="utf-8")
        targets = re.findall(r'(?:href|src)="(?!data:)([^"#]+)', text)
        assert all((page.parent / target).exists() for target in targets)
        assert not re.search(r"secret|bot\.py|Traceback|https?:", text)
        assert str(sites.parent) not in text and MARKUP_NAME not in text


def test_site_in_occupied_directory_needs_force_and_keeps_other_files(sites, write_file):
    write_file("pages/CNAME", "mine")
    with pytest.raises(ArenaError, match="--force"):
        site(sites.parent / "board", to="pages", replays=0)
    site(sites.parent / "board", to="pages", replays=0, force=True)
    assert list(Path("pages/entrants").glob("random*"))
    site(sites.parent / "evasion", to="pages", force=True)
    assert Path("pages/CNAME").exists() and not list(Path("pages/entrants").glob("random*"))


@pytest.mark.parametrize("width", [390, 1280])
def test_site_pages_fit_viewport_and_follow_color_scheme(sites, browser, width):
    paths = [min(sites.glob("duel/ties/*"))]
    for directory in sites.iterdir():
        paths += [directory / "index.html", min(directory.glob("entrants/*")), min(directory.glob("games/*"))]
    for path in paths:
        browser.open_page(path, width)
        assert browser.evaluate("innerWidth") == width >= browser.evaluate("document.documentElement.scrollWidth")
        red_channel = int(re.search(r"\d+", browser.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
        assert (red_channel < 50) == browser.is_dark
        loaded_urls = browser.evaluate("performance.getEntriesByType('resource').map(entry => entry.name)")
        assert all(url.startswith("file:") for url in loaded_urls)


def test_index_at_phone_width_shows_final_first_and_whole_names_and_numbers(sites, browser):
    browser.open_page(sites / "duel/index.html", 390)
    ties = browser.list_boxes(".tie")
    assert len(ties) == 7 and all(tie["left"] >= 0 and tie["right"] <= 390 for tie in ties)
    assert ties[-1]["top"] == min(tie["top"] for tie in ties)
    assert (
        browser.list_boxes("#leaderboards table")[0]["right"] <= browser.list_boxes("#leaderboards .scroll")[0]["right"]
    )
    heights = [browser.list_boxes(f"#leaderboards a[href*={slug}]")[0]["height"] for slug in ("bartholomew", "pursuit")]
    assert heights[0] == pytest.approx(heights[1], abs=1)
    assert browser.get_text(".grid th .upright") == "李小龙"
    assert browser.find_element(".grid th .upright").value_of_css_property("rotate") == "none"


def test_cross_table_when_scrolled_keeps_names_visible_and_links_to_games(sites, browser):
    def get_name_positions():
        return browser.list_boxes(".grid td:nth-child(2)")[-1]["x"], browser.list_boxes(".grid th")[-1]["y"]

    browser.open_page(sites / "duel/index.html", 390, 400)
    initial_positions = get_name_positions()
    scroller = "document.querySelector('.scroll:has(.grid)')"
    browser.evaluate(f"void {scroller}.scrollTo(999, 999)")
    assert min(browser.evaluate(f"[{scroller}.scrollLeft, {scroller}.scrollTop]")) > 50
    assert get_name_positions() == pytest.approx(initial_positions, abs=1)
    browser.driver.get(browser.find_element(".grid tbody tr:first-child td:nth-child(4) a").get_property("href"))
    assert MARKUP_NAME in browser.get_text("h1") and "pursuit" in browser.get_text("h1")


@pytest.mark.parametrize("pointer_kind", ["mouse", "touch"])
def test_flight_replay_when_dragged_during_playback_keeps_camera_angle(sites, browser, pointer_kind, wait_until):
    def read_camera_yaw():
        return json.loads(browser.find_element("canvas").get_attribute("data-camera"))["turn"]

    path = next(path for path in sorted(sites.glob("evasion/games/*")) if "wins by lock" in path.read_text())
    browser.open_page(path, 390)
    initial_yaw = read_camera_yaw()
    assert re.search(r"\d g, roll", browser.get_text("#gauges")) and "spent" not in browser.get_text("#gauges")
    browser.press_keys(" ")
    y = int(browser.list_boxes("canvas")[0]["y"]) + 100
    actions = ActionBuilder(browser.driver, mouse=PointerInput(pointer_kind, pointer_kind), duration=0)
    actions.pointer_action.move_to_location(100, y).pointer_down().move_to_location(250, y).pointer_up()
    actions.perform()
    wait_until(lambda: browser.evaluate("time.valueAsNumber") > 2)
    assert read_camera_yaw() == pytest.approx(initial_yaw - 1)
    markers = browser.list_boxes("#marks button")
    assert len(markers) > 1 and all(left["right"] <= right["left"] for left, right in itertools.pairwise(markers))
    browser.find_element("#marks button").click()
    assert re.search("the interceptor is spent: it (has|is no longer)", browser.get_text("#event"))
    assert "spent" in browser.get_text("#gauges") and "held its lock" in browser.get_text(".ending")
    assert read_camera_yaw() == pytest.approx(initial_yaw - 1)


def test_board_replay_with_keys_buttons_and_move_list_shows_each_position(browser, wait_until):
    def read_position():
        counts = [len(browser.list_boxes(f"#space circle[r='16.5'][fill='{fill}']")) for fill in ("#1c1e22", "#f7f5ef")]
        return browser.evaluate("time.valueAsNumber"), counts

    def get_expected_position(index):
        sides = [piece.side for piece in recording.frames[index].board.pieces.values()]
        return index, [sides.count(0), sides.count(1)]

    recording = watch(f"{MARKUP_NAME}=random", "random", game="openspiel/othello", rounds=1, opening=2)
    last_index = len(recording.frames) - 1
    save(recording, "game.html")
    browser.open_page("game.html")
    assert MARKUP_NAME in browser.get_text("#key") and len(browser.list_boxes("#moves .opening")) == 2
    browser.press_keys(Keys.ARROW_LEFT, Keys.ARROW_RIGHT, Keys.ARROW_RIGHT)
    assert read_position() == get_expected_position(2) and browser.get_text("#event").startswith("Opening move")
    browser.press_keys(Keys.END, Keys.ARROW_LEFT)
    assert read_position() == get_expected_position(last_index - 1)
    browser.driver.find_elements(By.CSS_SELECTOR, "#moves button")[8].click()
    assert read_position() == get_expected_position(9)
    assert recording.turns[8]["player_0"].name in browser.get_text("#moves [aria-current]")
    browser.find_element("#previous").click()
    assert read_position() == get_expected_position(8)
    browser.find_element("#speed option:last-child").click()
    browser.press_keys(Keys.END, *[Keys.ARROW_LEFT] * 5)
    browser.find_element("#play").click()
    wait_until(lambda: read_position() == get_expected_position(last_index))
    assert browser.get_text("#play") == "Play" and browser.evaluate("speed.value") == "8"


def test_picture_replay_after_seeking_back_shows_games_own_pixels(browser, wait_until):
    recording = watch("random", "random", game="classic/tictactoe-v3", rounds=1)
    save(recording, "game.html")
    browser.open_page("game.html")
    browser.press_keys(Keys.END, Keys.HOME, *[Keys.ARROW_RIGHT] * 3)
    wait_until(lambda: browser.find_element("canvas").get_attribute("data-frame") == "3")
    shown = base64.b64decode(browser.evaluate("document.querySelector('canvas').toDataURL()").partition(",")[2])
    expected = recording.with_pictures().frames[3].picture
    assert np.array_equal(*(Image.open(io.BytesIO(file)).convert("RGB") for file in (shown, expected)))
