"""The public figures, on axes of the caller's own, and the gallery that turns them into SVG."""

import io
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

from rarefit import report
from rarefit.report import charts
from rarefit.report.gallery import Gallery
from rarefit.report.style import short

NAMES = ["<b>Mass</b> & co", "=1+1", r"$\notacommand$", "CT/MRI"]
ROC = pd.DataFrame({"false_positive_rate": [0, 0.1, 1], "sensitivity": [0, 0.7, 1]})


@pytest.fixture
def ax():
    return Figure().add_subplot()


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


@settings(max_examples=50)
@given(st.text(min_size=1, max_size=60))
@example("\x00\x0b\x1b\ufffe</text>&]]>")
def test_any_name_gives_well_formed_svg_that_shows_it(name):
    name = f"a{name}"
    pair = {"column": name, "value": [0, 1], "level": name, "other": name, "other_value": name, "risk": 0.1}
    for chart in (
        charts.importance(importance([name, "肺炎"])),
        charts.confusion(pd.DataFrame([[1]], [name], [name])),
        charts.pair(pd.DataFrame(pair)),
        charts.overlaid({name: ROC, "other": ROC}, "roc"),
    ):
        svg = Gallery().draw(name, chart, title=name, alt=name).svg.encode()
        assert {short(name), short(name, 28)} & set(texts(svg))


def test_file_names_are_safe_and_differ_in_more_than_case():
    gallery = Gallery()
    for name in ["roc hid", "roc hId", "roc ../../CT/MRI", "roc 肺炎"]:
        gallery.draw(name, charts.roc(ROC), title="", alt="")
    assert list(gallery.files) == [
        f"figures/{stem}.svg" for stem in ("roc-hid", "roc-hid-2", "roc-ct-mri", "roc")
    ]


def test_the_svg_puts_a_point_where_its_ticks_say():
    svg = ElementTree.fromstring(Gallery().draw("roc", charts.roc(ROC, (0.25, 0.75)), title="", alt="").svg)
    dot, ticks = svg.find("{*}circle"), {(t.get("text-anchor"), t.text): t for t in svg.iterfind("{*}text")}
    assert (dot.get("cx"), dot.get("cy")) == (ticks["middle", "25%"].get("x"), ticks["end", "75%"].get("y"))


@pytest.mark.parametrize(
    ("ratios", "written"),
    [
        ((1.00004, 1.00002, 1.00006), "1.00004 (1.00002 to 1.00006)"),
        ((0.99996, np.nan, np.nan), "0.999960"),
        ((1.0012, 1.0011, 1.0013), "1.0012 (1.0011 to 1.0013)"),
        ((1.2, 1.002, 1.44), "1.200 (1.002 to 1.440)"),
        ((1.001, 0.8, 1.25), "1.00 (0.800 to 1.25)"),
    ],
)
def test_a_ratio_near_one_keeps_the_digits_that_matter(ratios, written):
    table = pd.DataFrame([("a", *ratios)], columns=["term", "odds_ratio", "low", "high"])
    assert charts.odds_ratios(table).values == [written]
