"""The public figures, on axes of the caller's own, and the gallery that turns them into SVG."""

import io
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

from rarefit import report
from rarefit.report.gallery import Gallery
from rarefit.report.style import short

NAMES = ["<b>Mass</b> & co", "=1+1", r"$\notacommand$", "CT/MRI"]
ROC = pd.DataFrame({"false_positive_rate": [0, 0.1, 1], "sensitivity": [0, 0.7, 1]})


@pytest.fixture
def ax():
    return Figure().add_subplot()


def draw(gallery, name, plot, table, **options):
    return gallery.draw(name, plot, table, (300, 200), title="", caption="", alt="", **options)


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def importance(names):
    return pd.DataFrame({"column": names, "share": 1 / len(names)})


def test_roc_draws_the_table_and_the_point(ax):
    assert report.plot_roc(ROC, ax, point=(0.1, 0.7)) is ax
    _, curve, point = ax.lines
    assert curve.get_xydata().tolist() == ROC.to_numpy().tolist()
    assert point.get_xydata().tolist() == [[0.1, 0.7]]


def test_the_curves_of_several_labels_are_not_joined_into_one(ax):
    with pytest.raises(ValueError, match=r"2 curves.*table\['label'\] == 'a'"):
        report.plot_roc(pd.concat([ROC.assign(label="a"), ROC.assign(label="b")]), ax)


def test_decision_curve_is_per_thousand_and_ends_where_flagging_stops_paying(ax):
    table = pd.DataFrame(
        {
            "threshold": [0.01, 0.1, 0.2, 0.9],
            "net_benefit": [0.04, 0.02, 0.01, 0],
            "treat_all": [0.04, -0.05, -0.2, -8],
        }
    )
    report.plot_decision_curve(table, ax)
    assert ax.lines[-1].get_ydata().tolist() == [40, 20, 10, 0]
    assert ax.get_xlim() == pytest.approx((0, 0.22))


def test_forest_plot_puts_ratios_where_its_ticks_say(ax):
    table = pd.DataFrame(
        {"term": ["a", "b"], "odds_ratio": [0.5, 4], "low": [0.25, np.nan], "high": [1, np.nan]}
    )
    report.plot_odds_ratios(table, ax)
    ticks = {label.get_text(): label.get_position()[0] for label in ax.get_xticklabels()}
    assert ax.lines[0].get_xdata() == pytest.approx([ticks["0.5"], ticks["4"]])
    assert [text.get_text() for text in ax.texts] == ["0.500 (0.250 to 1.00)", "4.00"]


def test_forest_plot_keeps_the_ratios_of_separation_on_the_page(ax):
    table = pd.DataFrame(
        {"term": ["a", "b"], "odds_ratio": [np.inf, 0], "low": [3, 0], "high": [np.inf, 0.1]}
    )
    left, right = report.plot_odds_ratios(table, ax).get_xlim()
    assert all(left < x < right for x in ax.lines[0].get_xdata())


def test_bars_have_the_length_and_sign_of_their_row(ax):
    table = pd.DataFrame({"column": ["age", "sex"], "value": ["71", ""], "contribution": [1.5, -0.5]})
    raising, lowering = (bars.get_paths()[0] for bars in report.plot_contributions(table, ax).collections)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["age = 71", "sex"]
    assert raising.contains_points([(1.49, 0), (1.51, 0), (0.1, 1)]).tolist() == [True, False, False]
    assert lowering.contains_points([(-0.49, 1), (-0.51, 1), (-0.1, 0)]).tolist() == [True, False, False]


def test_confusion_has_true_classes_down(ax):
    report.plot_confusion(pd.DataFrame([[5, 2], [0, 9]], index=["a", "b"], columns=["a", "b"]), ax)
    assert {text.get_position(): text.get_text() for text in ax.texts} == {
        (0, 0): "5",
        (1, 0): "2",
        (1, 1): "9",
    }


def test_names_are_not_read_as_tex_on_the_callers_axes(ax):
    report.plot_cooccurrence(pd.DataFrame(np.eye(4, dtype=int), index=NAMES, columns=NAMES), ax)
    buffer = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(buffer, format="svg")
    assert all(texts(buffer.getvalue()).count(name) == 2 for name in NAMES)


@settings(max_examples=15)
@given(st.text(min_size=1, max_size=60))
def test_any_name_gives_well_formed_svg_that_shows_it(name):
    figure = draw(Gallery(), name, report.plot_importance, importance([f"a{name}", "肺炎"]))
    assert {short(f"a{name}"), "肺炎"} <= set(texts(figure.svg))


def test_file_names_are_safe_and_differ_in_more_than_case():
    gallery = Gallery()
    for name in ["roc hid", "roc hId", "roc ../../CT/MRI", "roc 肺炎"]:
        draw(gallery, name, report.plot_roc, ROC, reuse=True)
    assert list(gallery.files) == [
        f"figures/{stem}.svg" for stem in ("roc-hid", "roc-hid-2", "roc-ct-mri", "roc")
    ]


def test_reused_axes_keep_nothing_of_the_last_figure():
    def calibration(top):
        risk = np.linspace(0.01, 1, 5) * top
        return pd.DataFrame({"risk": risk, "observed": risk, "low": risk / 2, "high": risk})

    used = Gallery()
    draw(used, "first", report.plot_calibration, calibration(0.9), reuse=True)
    fresh, again = (
        draw(each, "second", report.plot_calibration, calibration(0.04)) for each in (Gallery(), used)
    )
    assert again.svg == fresh.svg


def test_the_callers_matplotlib_settings_neither_matter_nor_change():
    plain = draw(Gallery(), "roc", report.plot_roc, ROC)
    with matplotlib.rc_context({"font.size": 30, "figure.constrained_layout.use": True, "axes.grid": True}):
        before = dict(matplotlib.rcParams.copy())
        assert draw(Gallery(), "roc", report.plot_roc, ROC) == plain
        assert dict(matplotlib.rcParams.copy()) == before
