import shutil
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from dimorph import SymbolicRegressor
from dimorph.report import drawing

NAMES = ["<script>alert(1)</script>", '"><b>x</b> $\\frac$', "温度"]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    X = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (50, 3)), columns=NAMES)
    y = (X.iloc[:, 0] * X.iloc[:, 1] / X.iloc[:, 2]).rename("</title><i>y")
    path = tmp_path_factory.mktemp("report") / "report.html"
    SymbolicRegressor(max_evaluations=20_000, random_state=0).fit(X, y).report(path)
    return path


def test_names_stay_text_and_nothing_is_fetched(report):
    tags, text = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = text.append
    parser.feed(report.read_text(encoding="utf-8"))
    assert not {"script", "b", "i"} & {tag for tag, _ in tags}
    links = [found[key] for _, found in tags for key in ("src", "href") if key in found]
    assert all(link.startswith("data:") for link in links)
    assert [tag for tag, _ in tags].count("img") == 3 + 2 * len(NAMES)
    assert all(f"Along {name}" in text for name in NAMES)
    assert "module dimorph_formula" in "".join(text)


@pytest.mark.parametrize(
    "y", [[2.0], [0.0, 0.0, 0.0], [1e-200, 4e-200, 9e-200], [1e200, 3e200, 7e199]]
)
def test_degenerate_tables_have_a_report(tmp_path, y):
    X = np.arange(1.0, len(y) + 1)[:, None]
    SymbolicRegressor(max_evaluations=2000, random_state=0).fit(X, y).report(tmp_path / "r.html")
    assert "Residuals" in (tmp_path / "r.html").read_text(encoding="utf-8")


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_in_a_browser_at_phone_and_desktop_width(report):
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        events = []
        for event in ("console", "pageerror", "dialog", "request"):
            page.on(event, lambda what: events.append(getattr(what, "url", what)))
        page.goto(report.as_uri())
        for width in (360, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") == width
            assert page.evaluate("[...document.images].every(i => i.naturalWidth && i.width > 300)")
    assert events == [report.as_uri()]


@pytest.mark.parametrize("ends", [(331.68, 331.6800007), (1.7e9, 1.7e9 + 8), (0, 3e-9), (1, 9e7)])
def test_each_tick_reads_as_its_own_value(ends):
    axes = Figure().subplots()
    axes.plot(ends, ends)
    drawing.finish(axes, "x", "y")
    axes.figure.draw_without_rendering()
    for axis in (axes.xaxis, axes.yaxis):
        read = [float(label.get_text().replace("−", "-")) for label in axis.get_ticklabels()]
        np.testing.assert_allclose(read, axis.get_ticklocs(), 0, np.ptp(ends) / 100)
        assert not axis.get_offset_text().get_text()
