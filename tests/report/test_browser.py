"""Reports of real runs, opened in headless Chromium."""

from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import rarefit

MARKUP = ["<b>Mass</b> & co", "=1+1", r"$\notacommand$", "CT/MRI", "</script><img src=x>'\""]
CUT_OFF = """() => [...document.querySelectorAll("figure text")].filter(text => {
    const inner = text.getBoundingClientRect(), outer = text.closest("svg").getBoundingClientRect();
    return inner.left < outer.left - 1 || inner.right > outer.right + 1
        || inner.top < outer.top - 1 || inner.bottom > outer.bottom + 1;
}).map(text => text.textContent)"""


@contextmanager
def opened(browser, folder, **options):
    """The page, which must raise no error and ask for nothing but itself."""
    address, faults = (folder / "report.html").as_uri(), []
    with browser.new_context(**options) as context:
        page = context.new_page()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("request", lambda request: request.url == address or faults.append(request.url))
        page.goto(address)
        yield page
    assert faults == []


@pytest.fixture(scope="module")
def sheet():
    random = np.random.default_rng(0)
    sheet = pd.DataFrame({"a": random.normal(size=300), "b": random.normal(size=300)})
    sheet["risk"] = 1 / (1 + np.exp(1 - 2 * sheet["a"]))
    for name in ["y", *MARKUP]:
        sheet[name] = (random.random(300) < sheet["risk"]).astype(int)
    sheet["stage"] = np.array(MARKUP[:3])[np.digitize(sheet["b"] + random.normal(size=300), [-0.5, 0.5])]
    return sheet


@pytest.fixture(scope="module")
def folders(sheet, tmp_path_factory):
    runs = {
        "binary": rarefit.train(sheet, labels="y", features=["a", "b"], splines="on"),
        "multilabel": rarefit.train(sheet, labels=MARKUP, features=["a", "b"]),
        "multiclass": rarefit.train(sheet, labels="stage", features=["a", "b"], strategy="ovr"),
        "evaluate": rarefit.evaluate(sheet, labels="y", scores="risk", subgroup="stage"),
        "audit": rarefit.audit(sheet, labels=MARKUP),
    }
    root = tmp_path_factory.mktemp("reports")
    return {kind: run.save(root / kind) for kind, run in runs.items()}


@pytest.mark.parametrize("kind", ["binary", "multilabel", "multiclass", "evaluate", "audit"])
def test_a_report_is_offline_and_fits_a_phone(browser, folders, kind):
    with opened(browser, folders[kind], viewport={"width": 360, "height": 740}) as page:
        page.evaluate("document.querySelectorAll('details').forEach(drawer => drawer.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.evaluate(CUT_OFF) == []
        described = page.locator("figure [role=img]:not([aria-label=''])").count()
        assert described == len(list(folders[kind].glob("figures/*.svg"))) > 0
        ids = page.evaluate("[...document.querySelectorAll('[id]')].map(element => element.id)")
        assert len(ids) == len(set(ids))


def test_the_first_screen_answers_the_four_questions(browser, folders):
    with opened(browser, folders["binary"], viewport={"width": 1280, "height": 800}) as page:
        questions = ["What was trained", "What carries it", "How well it does", "What to distrust"]
        assert page.locator(".card h2").all_text_contents() == questions
        assert page.evaluate("document.querySelector('header').getBoundingClientRect().bottom") <= 800


@pytest.mark.parametrize("prevalence", [None, 0.05])
def test_the_slider_gives_the_counts_of_the_rows(browser, sheet, tmp_path, prevalence):
    run = rarefit.train(sheet, labels="y", features=["a", "b"], prevalence=prevalence, repeats=1)
    risk, positive = run.predictions["y_risk"], sheet["y"] == 1
    share = prevalence or positive.mean()
    with opened(browser, run.save(tmp_path / "run")) as page:
        seen = set()
        for position in (3, 30, 75):
            page.get_by_role("slider").fill(str(position))
            fields = "fields => Object.fromEntries(fields.map(f => [f.dataset.show, f.textContent]))"
            shown = page.locator("[data-show]").evaluate_all(fields)
            seen.add(threshold := shown.pop("threshold"))
            flagged = risk >= float(threshold)
            fn, tp = np.bincount(flagged[positive], minlength=2)
            tn, fp = np.bincount(flagged[~positive], minlength=2)
            found, missed = share * np.array([tp, fn]) / (tp + fn)
            alarms, cleared = (1 - share) * np.array([fp, tn]) / (fp + tn)
            assert [int(shown[cell]) for cell in ("tp", "fn", "fp", "tn")] == [tp, fn, fp, tn]
            rates = [float(shown[name][:-1]) / 100 for name in ("sensitivity", "specificity", "ppv", "npv")]
            right = [tp / (tp + fn), tn / (tn + fp), found / (found + alarms), cleared / (cleared + missed)]
            assert rates == pytest.approx(right, abs=0.00051)
            dots = [path.get_attribute("d").count("M") for path in page.locator(".slider path").all()]
            assert dots == pytest.approx(1000 * np.array([found, missed, alarms, cleared]), abs=1)
            assert sum(dots) == 1000
        assert len(seen) == 3


@pytest.mark.parametrize(
    ("kind", "names"), [("multilabel", MARKUP), ("audit", MARKUP), ("multiclass", MARKUP[:3])]
)
def test_names_appear_literally_in_tables_and_figures(browser, folders, kind, names):
    with opened(browser, folders[kind]) as page:
        assert set(names) <= {text.strip() for text in page.locator("td").all_inner_texts()}
        assert set(names) <= set(page.locator("figure text").all_text_contents())
        assert page.locator("img").count() == 0


def test_the_markup_labels_sheet(browser, shared, tmp_path):
    run = rarefit.train(shared / "hard" / "markup_labels.csv", labels=MARKUP[:4])
    with opened(browser, run.save(tmp_path / "run")) as page:
        text = page.inner_text("body")
        assert all(name in text for name in MARKUP[:4])
        assert page.get_by_role("slider").count() == 4


def test_a_name_in_the_overview_opens_its_drawer_and_printing_opens_all(browser, folders):
    with opened(browser, folders["multilabel"]) as page:
        slider = page.get_by_label("Threshold for CT/MRI")
        assert not slider.is_visible()
        page.get_by_role("link", name="CT/MRI").click()
        assert slider.is_visible()
        closed = page.locator("details:not([open])")
        before = closed.count()
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert closed.count() == 0 < before
        page.evaluate("dispatchEvent(new Event('afterprint'))")
        assert closed.count() == before


def test_links_stay_within_the_report_in_a_notebook(browser, sheet, tmp_path):
    frame = rarefit.evaluate(sheet, labels="y", scores="risk")._repr_html_()
    (tmp_path / "report.html").write_text(f'<meta charset="utf-8">{frame}', encoding="utf-8")
    with opened(browser, tmp_path) as page:
        report = page.frame_locator("iframe")
        report.get_by_role("link", name="Methods").click()
        expect(report.get_by_role("heading", name="Methods")).to_be_in_viewport()
