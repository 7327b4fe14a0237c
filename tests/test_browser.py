"""What only a real browser can show: a reopened notebook in JupyterLab, and the site offline."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import build_site
import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the PATH")


@pytest.fixture
def page():
    """A page that can reach this machine only. `page.refused` lists what else it asked for."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.refused = []

        def refuse(route):
            page.refused.append(route.request.url)
            route.abort()

        page.route(lambda url: not url.startswith("http://127.0.0.1:"), refuse)
        yield page


@contextmanager
def jupyterlab(notebook, home, trusted):
    """The address of a notebook in a JupyterLab that starts no kernel."""
    shutil.copy(notebook, home)
    folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR")
    environment = os.environ | {name: str(home / name) for name in folders}
    if trusted:  # as saving a notebook that you ran yourself does
        trust = [sys.executable, "-m", "nbformat.sign", notebook.name]
        subprocess.run(trust, cwd=home, env=environment, check=True)
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1"]
    options += ["--ServerApp.port=0", "--LabApp.notebook_starts_kernel=False"]
    words = [sys.executable, "-m", "jupyterlab", *options]
    with subprocess.Popen(words, cwd=home, env=environment) as server:
        try:
            deadline = time.monotonic() + 90
            while not list(home.glob("JUPYTER_RUNTIME_DIR/jpserver-*.html")):
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.2)
            details = json.loads(next(home.glob("JUPYTER_RUNTIME_DIR/jpserver-*.json")).read_text())
            yield f"{details['url']}lab/tree/{notebook.name}?token={details['token']}"
        finally:
            server.terminate()


def check_the_slider_and_the_animation(page):
    slider, animation = page.locator(".frames").first, page.locator(".frames").last
    expect(slider.locator("span").first).to_have_text("T = 1", timeout=90_000)
    expect(slider.get_by_role("button")).to_have_count(0)
    pictures = set()
    for position, caption in enumerate(["T = 0.5", "T = 1", "T = 2.5"]):
        slider.get_by_role("slider").fill(str(position))
        expect(slider).to_contain_text(caption)
        expect(slider.locator("img")).to_have_js_property("naturalWidth", 1080)
        pictures.add(slider.locator("img").get_attribute("src"))
    assert len(pictures) == 3
    animation.get_by_role("button", name="Play").click()
    expect(animation).to_contain_text("T = 4")
    expect(animation).to_contain_text("T = 0.25")
    expect(animation.get_by_role("button")).to_have_text("Play")


@pytest.mark.slow
def test_a_reopened_slider_works_with_no_kernel(page, sample_lesson, tmp_path):
    with jupyterlab(sample_lesson, tmp_path, trusted=True) as address:
        page.goto(address)
        check_the_slider_and_the_animation(page)
        assert not list(tmp_path.glob("JUPYTER_RUNTIME_DIR/kernel-*"))


@pytest.mark.slow
def test_an_untrusted_notebook_shows_a_still_and_says_why(page, sample_lesson, tmp_path):
    with jupyterlab(sample_lesson, tmp_path, trusted=False) as address:
        page.goto(address)
        output = page.locator(".jp-RenderedHTML").first
        expect(output).to_contain_text("T = 1. To see the other frames", timeout=90_000)
        expect(output.get_by_alt_text("A sigmoid")).to_have_js_property("naturalWidth", 1080)
        expect(output.locator("input")).to_be_hidden()


@pytest.fixture(scope="module")
def site(sample_lesson, tmp_path_factory):
    """The address of a site that holds the sample lesson."""
    folder = tmp_path_factory.mktemp("site")
    shutil.copytree(sample_lesson.parent, folder / "source/notebooks")
    front_page = "# Front page\n\n$$\\sum_i \\frac{1}{n} \\lVert \\bar{x}_i \\rVert^2$$\n"
    assert build_site.build(folder / "source", front_page, folder / "site") == 0
    handler = partial(SimpleHTTPRequestHandler, directory=folder / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.slow
def test_the_site_draws_equations_with_no_network(page, site):
    page.goto(f"{site}/notebooks/99_sample.html")
    above, below = (part.bounding_box() for part in page.locator("mfrac > *").all())
    assert above["y"] + above["height"] <= below["y"]
    assert page.evaluate("document.fonts.load('1em \"STIX Two Math\"').then(found => found.length)")
    assert "\\" not in page.locator("article").inner_text()
    page.goto(f"{site}/search.html?q=softened")
    expect(page.locator(".context")).to_contain_text("softened probabilities")
    assert "\\" not in page.locator("#search-results").inner_text()
    assert page.refused == []


@pytest.mark.slow
def test_a_norm_has_equal_bars_and_a_mean_one_of_full_size(page, site):
    page.goto(site)
    page.evaluate("document.fonts.ready")
    opening, closing = (bar.bounding_box() for bar in page.get_by_text("‖").all())
    assert opening["height"] == pytest.approx(closing["height"], abs=1)
    sizes = "parts => parts.map(part => getComputedStyle(part).fontSize)"
    letter, bar = page.locator("mover > *").evaluate_all(sizes)
    assert bar == letter


@pytest.mark.slow
def test_the_site_has_working_sliders_and_folded_solutions(page, site):
    page.goto(f"{site}/notebooks/99_sample.html")
    check_the_slider_and_the_animation(page)
    expect(page.get_by_text("Run the lesson to see these photographs.")).to_have_count(1)
    assert "softmax" not in page.locator("article").inner_text()
    page.get_by_text("Show the solution").first.click()
    assert "(Z / T).softmax" in page.locator("article").inner_text()


@pytest.mark.slow
def test_figures_stay_readable_on_a_phone(page, site):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{site}/notebooks/99_sample.html")
    figure = page.get_by_alt_text("A line that falls.")
    assert figure.bounding_box()["width"] > 0.75 * int(figure.get_attribute("width"))
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
