import shutil

import altair as alt
import pytest
from playwright.sync_api import sync_playwright
from support import EXTRACT, GOLD, JUDGES, PRICES, chat, log, rows_of, token, unavailable, write

import jsonl_analytics as ja

SCRIPT = "<script>alert(1)</script>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        unavailable("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


def run(folder, name):
    first, *rest = rows_of(log(name))
    return ja.read(write(folder / name, [first | {"target": SCRIPT, "user": SCRIPT}, *rest]))


def gold(folder):
    return ja.read(
        write(
            folder / "gold", [row | {"gold_explanation": SCRIPT, "source": SCRIPT} for row in rows_of(GOLD)]
        )
    )


REPORTS = {
    "entropy": (3, lambda folder: ja.report(run(folder, "3gram.we"))),
    "completion": (4, lambda folder: ja.report(run(folder, "3gram.wc"))),
    "reranking": (3, lambda folder: ja.report(run(folder, "3gram.wr"))),
    "comparison": (
        4,
        lambda folder: ja.lmchallenge.compare_report(*(changed(folder, logp) for logp in (-1, -5))),
    ),
    "lean": (4, lambda folder: ja.report(gold(folder))),
    "judges": (5, lambda folder: ja.lean.score_report(gold(folder), ja.read(JUDGES))),
    "mistral": (
        5,
        lambda folder: ja.report(
            ja.read(EXTRACT, write(folder / "more", [chat(model=SCRIPT)])), prices=PRICES
        ),
    ),
}


def changed(folder, logp):
    return ja.read(
        write(folder / f"run{logp}", [token(0, SCRIPT, message=n, logp=logp - n) for n in range(3)])
    )


@pytest.mark.parametrize("kind", REPORTS)
def test_a_report_opens_offline_with_its_charts(browser, tmp_path, kind):
    charts, make = REPORTS[kind]
    report = make(tmp_path)
    report.save(path := tmp_path / "report.html")
    page, events = browser.new_page(viewport={"width": 375, "height": 700}), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda found: events.append(found))
    page.on("request", lambda request: events.append(request.url))
    page.goto(path.as_uri())
    assert events == [path.as_uri()]
    drawn = page.locator("figure svg").all()
    assert len(drawn) == len(report.charts) == charts
    assert all(
        svg.locator(".role-mark > path").count() and svg.bounding_box()["height"] > 50 for svg in drawn
    )
    assert SCRIPT in page.inner_text("body") and page.locator("script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert all(isinstance(chart, alt.TopLevelMixin) and chart.to_dict() for chart in report.charts.values())


def test_the_size_does_not_grow_with_the_input(tmp_path):
    def size(users):
        rows = [
            token(n, f"w{user}{n}", f"u{user}", logp=-n - user % 7) for user in range(users) for n in range(9)
        ]
        return len(
            ja.report(ja.read(write(tmp_path / "log", rows + [token(logp="bad")] * users)))._repr_html_()
        )

    assert size(2000) < 1.1 * size(100)
