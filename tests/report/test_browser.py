"""Reports of real runs, opened in headless Chromium."""

import re
import shutil
import subprocess
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import rarefit
from rarefit.commands.run import Run
from rarefit.explain.heatmaps import HeatMaps
from rarefit.metrics.names import METRICS
from rarefit.report.heatmaps import heat_map_files

MARKUP = ["<b>Mass</b> & co", "=1+1", r"$\notacommand$", "CT/MRI", "</script><img src=x>'\""]
CUT_OFF = """() => [...document.querySelectorAll("figure text")].filter(text => {
    const inner = text.getBoundingClientRect(), outer = text.closest("svg").getBoundingClientRect();
    return inner.left < outer.left - 1 || inner.right > outer.right + 1
        || inner.top < outer.top - 1 || inner.bottom > outer.bottom + 1;
}).map(text => text.textContent)"""

FINDINGS = ["Pleural_Thickening", "Cardiomegaly", "Pneumothorax", "Consolidation"]
FINDINGS.append("Exacerbation_of_chronic_obstructive_pulmonary_disease")
KINDS = ["one label", "labels", "classes", "comparison", "update", "audit", "explanation", "heat maps"]
PHONE, A4_WITHIN_MARGINS = {"width": 390, "height": 844}, {"width": 703, "height": 1032}
OPEN_ALL = "document.querySelectorAll('details').forEach(drawer => drawer.open = true)"
HINTS_ARE_RIGHT = """() => [...document.querySelectorAll("main *")]
    .filter(box => box instanceof HTMLElement && getComputedStyle(box).overflowX != "visible")
    .every(box => box.scrollWidth > box.clientWidth + 1
        == Boolean(box.previousElementSibling?.matches(".hint:not([hidden])")))"""
TEXTS = """[...document.querySelectorAll("main *")].filter(element => element.checkVisibility())
    .flatMap(element => [...element.childNodes]).filter(node => node.nodeType == 3 && node.data.trim())"""
BROKEN_WORDS = f"""() => {TEXTS}.flatMap(node => [...node.data.matchAll(/\\w+/g)].filter(word => {{
    const range = new Range();
    range.setStart(node, word.index);
    range.setEnd(node, word.index + word[0].length);
    return range.getClientRects().length > 1;
}}).map(word => word[0]))"""
SMALLEST_POINTS = f"""() => Math.min(...{TEXTS}.map(node => node.parentElement).map(element => {{
    const {{a, b}} = element.getScreenCTM?.() ?? {{a: element.currentCSSZoom, b: 0}};
    return 0.75 * parseFloat(getComputedStyle(element).fontSize) * Math.hypot(a, b);
}}))"""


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
        page.evaluate(OPEN_ALL)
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
            assert f"flags {dots[0] + dots[2]} of 1,000 and misses" in page.inner_text(".slider")
        assert len(seen) == 3


@pytest.mark.parametrize(
    "options", [{"repeats": 1}, {"repeats": 3, "threshold": "youden", "prevalence": 0.01}]
)
def test_the_untouched_slider_shows_the_numbers_of_the_table(browser, sheet, tmp_path, options):
    """The risks of a rare label without signal hardly vary, so that each fold's own threshold matters."""
    labels = {f"rare{k}": (np.random.default_rng(k).permutation(300) < 16) * 1 for k in range(4)}
    run = rarefit.train(sheet.assign(**labels), labels=[*labels, "y"], features=["a", "b"], **options)
    grid, counts = run.measured["cv"].grid.groupby("label"), run.measured["cv"].counts.set_index("label")
    by_final_threshold = run.predictions.filter(like="_risk") >= counts["threshold"].to_numpy()
    assert (
        by_final_threshold.to_numpy() != run.predictions.filter(like="_flag").to_numpy(float)
    ).mean() > 0.05
    assert grid["sensitivity"].diff().max() < 1e-9 and grid["specificity"].diff().min() > -1e-9
    with opened(browser, run.save(tmp_path / "run")) as page:
        drawers = page.locator("details:has(.slider):has-text('Confusion matrix')").all()
        for drawer in drawers:
            shown = {
                f.get_attribute("data-show"): f.text_content() for f in drawer.locator("[data-show]").all()
            }
            tables = " ".join(" ".join(drawer.locator(".table :is(th, td)").all_text_contents()).split())
            for name in ("threshold", "sensitivity", "specificity", "ppv", "npv"):
                assert f"{METRICS[name].meaning} {shown[name]} " in tables
            assert "{tp} found {fn} missed Negative {fp} false alarms {tn} rightly".format(**shown) in tables
            assert "the model flags {flagged}:".format(**shown) in drawer.text_content()
        assert len(drawers) >= 3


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
        expect(report.locator("#methods")).to_be_focused()


def test_a_section_link_changes_the_address_and_the_focus_and_back_returns(browser, folders):
    with opened(browser, folders["binary"], viewport=PHONE) as page:
        for name in ("Model", "Checks"):
            page.get_by_role("link", name=name, exact=True).click()
            assert page.url.endswith(f"#{name.lower()}")
            expect(page.locator(f"#{name.lower()}")).to_be_focused()
            heading, menu = (page.locator(each).bounding_box() for each in (f"#{name.lower()} h2", "nav"))
            assert heading["y"] >= menu["height"]
        page.go_back()
        expect(page.locator("#model")).to_be_focused()
        expect(page.locator("#model h2")).to_be_in_viewport()
        page.go_back()
        expect(page.locator("h1")).to_be_in_viewport()


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """A page of each kind, with the long names and the many columns of real studies."""
    random, n = np.random.default_rng(0), 400
    sheet = pd.DataFrame(random.normal(size=(n, 16))).add_prefix("measurement_")
    sheet["score"], sheet["older_clinical_score"] = 1 / (1 + np.exp(-sheet.iloc[:, :2].to_numpy().T))
    for name in FINDINGS:
        sheet[name] = (random.random(n) < sheet["score"]).astype(int)
    sheet["hospital"] = random.choice(["Northern_Infirmary", "Southern_Infirmary"], n)
    sheet["grade"] = np.array(FINDINGS)[random.integers(len(FINDINGS), size=n)]
    quick, one = {"features": "measurement_*", "repeats": 1, "folds": 3}, FINDINGS[0]
    weights = random.normal(size=(14, 1, 4, 4))
    names = [f"{FINDINGS[0]}_{k}" for k in range(14)]
    grey = {0: np.zeros((32, 32), np.uint8)}
    maps = HeatMaps("chest.png", [0], np.zeros(14, int), grey, names, np.zeros(14), weights, np.full(14, 0.2))
    first = rarefit.train(sheet, labels=one, splines="on", subgroup="hospital", **quick)
    runs = {
        "one label": first,
        "labels": rarefit.train(sheet, labels=FINDINGS, splines="off", **quick),
        "classes": rarefit.train(sheet, labels="grade", strategy="ovr", splines="off", **quick),
        "comparison": rarefit.evaluate(sheet, labels=one, scores=["older_clinical_score", "score"]),
        "update": rarefit.update(first.model, sheet),
        "audit": rarefit.audit(sheet, labels=FINDINGS),
        "explanation": first.model.explain(sheet.head(2)),
        "heat maps": Run({}, [], lambda: heat_map_files([maps], [])),
    }
    root = tmp_path_factory.mktemp("pages")
    return {kind: run.save(root / kind) for kind, run in runs.items()}


@pytest.mark.parametrize("kind", KINDS)
def test_a_phone_shows_everything_or_says_that_it_scrolls(browser, pages, kind):
    with opened(browser, pages[kind], viewport=PHONE) as page:
        page.evaluate(OPEN_ALL)
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
        page.wait_for_function(HINTS_ARE_RIGHT)
        assert page.evaluate(BROKEN_WORDS) == []
        assert page.evaluate(CUT_OFF) == []
        for shown in page.locator("nav a, img").all():
            box = shown.bounding_box()
            assert box["x"] >= 0 and box["x"] + box["width"] <= PHONE["width"]
        assert page.locator("img").count() == (15 if kind == "heat maps" else 0)


def test_a_wide_table_keeps_its_row_names(browser, pages):
    with opened(browser, pages["labels"], viewport=PHONE) as page:
        table = page.locator(".scroll").filter(has=page.get_by_role("link", name=FINDINGS[0]))
        table.scroll_into_view_if_needed()
        assert table.evaluate("box => { box.scrollLeft = 1000; return box.scrollLeft }") > 200
        expect(table.get_by_role("link", name=FINDINGS[0])).to_be_in_viewport(ratio=1)
        expect(table.locator("th").last).to_be_in_viewport(ratio=0.9)


@pytest.mark.parametrize("kind", KINDS)
def test_print_is_at_least_nine_points_and_needs_no_shrinking(browser, pages, kind):
    with opened(browser, pages[kind], viewport=A4_WITHIN_MARGINS) as page:
        page.emulate_media(media="print")
        page.evaluate(OPEN_ALL)
        assert page.evaluate("document.documentElement.scrollWidth") == A4_WITHIN_MARGINS["width"]
        assert page.evaluate(SMALLEST_POINTS) >= 8.99


@pytest.mark.parametrize("kind", ["one label", "labels", "comparison"])
def test_every_figure_names_its_label(browser, pages, kind):
    with opened(browser, pages[kind]) as page:
        figures = page.locator("details figure h3" if kind == "labels" else "figure h3")
        titles = figures.all_text_contents()
        assert titles and [title for title in titles if not any(name in title for name in FINDINGS)] == []


def printed(browser, folder, paper):
    """The text of each page of the PDF."""
    if not shutil.which("pdftotext"):
        pytest.skip("pdftotext, from Poppler, is not on PATH")
    with opened(browser, folder) as page:
        pdf = page.pdf(format=paper)
    text = subprocess.run(["pdftotext", "-", "-"], input=pdf, capture_output=True, check=True).stdout
    return [" ".join(page.split()).replace("_ ", "_") for page in text.decode().split("\f")]


@pytest.mark.parametrize(("kind", "paper"), [("labels", "A4"), ("labels", "Letter"), ("classes", "A4")])
def test_each_findings_curves_are_printed_on_its_own_page(browser, pages, kind, paper):
    sheets = printed(browser, pages[kind], paper)
    for name in FINDINGS:
        (own,) = [text for text in sheets if re.search(rf"{name} \d+ positives", text)]
        drawn = re.findall(r"(?:curve|Calibration) for (\w+)", own)
        assert drawn == [name] * (4 if kind == "labels" else 3)


def test_only_an_equation_that_fits_a_page_is_printed(browser, pages, sheet, tmp_path):
    short = rarefit.train(sheet, labels="y", features=["a", "b"], splines="off", repeats=1)
    assert 'logit("y") =' in " ".join(printed(browser, short.save(tmp_path / "run"), "A4"))
    text = " ".join(printed(browser, pages["one label"], "A4"))
    assert 'logit("' not in text and "equation.txt" in text
