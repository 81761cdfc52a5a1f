"""`fit.plot`: each figure shows the numbers that it says it does."""

import io
import warnings

import matplotlib
import numpy as np
import pandas as pd
import pytest
import shown
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from shown import DOLLARS, MARKUP

import jaxsurv as js
from jaxsurv.results.figures import layers, marks

NEW = pd.DataFrame({"age": 60.0, "dose": 0.5, MARKUP: [DOLLARS, "_b"], "sex": "F", "lon": 179.0, "lat": 50.5})


@pytest.fixture
def ax():
    return Figure((4, 3), dpi=60).add_subplot()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def colour_at(ax, x, y):
    canvas = FigureCanvasAgg(ax.figure)
    canvas.draw()
    column, row = ax.transData.transform((x, y)).astype(int)
    return np.asarray(canvas.buffer_rgba())[::-1][row, column, :3].astype(int)


def test_an_effect_steps_at_the_cuts(ax):
    fit = shown.rich()
    assert fit.plot.units({"time": "days", "age": "years"}).effect("age", ax, ratio=True, per=10) is ax
    line = ax.lines[0]
    assert line.get_drawstyle() == "steps-pre"
    assert_allclose(line.get_xdata(), fit.definition.cuts)
    assert_allclose(line.get_ydata()[1:], np.exp(10 * np.array(shown.AGE_EFFECT)), rtol=0.01)
    assert ax.get_xlabel() == "time (days)" and "age per 10 years" in ax.get_ylabel()
    assert ax.get_xlim()[0] == 0.1  # the first entry


def test_the_forest_plot_has_each_ratio_beside_its_label(ax):
    fit = shown.rich()
    fit.plot.forest("age", times=fit.definition.cuts[[1, 3]], ax=ax)
    assert [label.get_text()[:24] for label in ax.get_yticklabels()] == 2 * ["age per 10 units, at tim"]
    assert_allclose(ax.lines[-1].get_xdata(), np.exp([0.6, 0.2]), rtol=0.01)
    assert ax.texts[0].get_text().startswith("1.8") and "given the frailty" in ax.get_xlabel()


@pytest.mark.parametrize(
    ("link", "label", "value"), [("exp", "hazard ratio", np.exp(0.5)), ("logistic", "coef", 0.5)]
)
def test_only_the_exponential_link_has_hazard_ratios(ax, link, label, value):
    shown.beta(link).plot.forest(per=1, ax=ax)
    assert ax.get_xlabel().startswith(label)
    assert_allclose(ax.lines[-1].get_xdata(), value, rtol=0.01)


def test_a_spline_is_drawn_whole(ax):
    shown.rich().plot.relative_risk("dose", ax=ax)
    dose, ratio = ax.lines[0].get_data()
    # Only the last basis function has an effect: it is 0 up to the median, and 1 at the largest dose.
    assert_allclose(ratio[dose <= np.median(shown.patients()["dose"])], 1, atol=0.01)
    assert ratio[-1] == pytest.approx(np.e, rel=0.01)


def test_curves_are_the_predictions_under_the_users_own_labels(ax):
    fit, times = shown.rich(), [0.1, 0.5, 2]
    fit.plot.survival(NEW, times, ax)
    drawn = np.concatenate([line.get_ydata() for line in ax.lines])
    assert_allclose(drawn, fit.survival(NEW, times, given=0.1)["mean"])
    assert legend(ax) == [f"{MARKUP} = {DOLLARS}", f"{MARKUP} = _b"]
    ax.clear()
    assert legend(fit.plot.hazard(NEW, ax=ax, labels=["_first", DOLLARS])) == ["_first", DOLLARS]
    ax.figure.savefig(io.BytesIO())  # mathtext would fail here


def test_a_contrast_is_drawn_as_levels_or_as_a_difference(ax):
    plot, contrast = shown.plain().plot, {"age": [50, 70]}
    low, high = (line.get_ydata() for line in plot.standardize([0.5, 1], ax, contrast=contrast).lines)
    assert legend(ax) == ["age = 50", "age = 70"]
    ax.clear()
    plot.standardize([0.5, 1], ax, contrast=contrast, estimate="difference")
    assert_allclose(ax.lines[0].get_ydata(), high - low, atol=1e-6)


def test_regions_get_their_own_colours_across_the_date_line(ax):
    shown.rich().plot.regions(ax=ax)
    assert 177 < ax.get_xlim()[0] < ax.get_xlim()[1] < 183
    colours = [colour_at(ax, east, 50.12) for east in (178.5, 179.5, 180.5, 181.5)]
    expected = matplotlib.colormaps["RdBu_r"](0.5 + np.array(shown.REGION_EFFECTS) / 1.2, bytes=True)
    assert_allclose(colours, expected[:, :3], atol=8)
    assert (colour_at(ax, 178.5, 50.5) == 255).all()  # the hole


@pytest.mark.parametrize("points", [None, shown.patients()[:40]], ids=["grid", "points"])
def test_a_field_is_high_where_its_draws_are(ax, points):
    shown.rich().plot.field(points, ax, **({"grid": 20} if points is None else {}))
    (red, _, blue), (other_red, _, other_blue) = (
        colour_at(ax, 178.05 + site / 10, 50 + (site * 0.37) % 1) for site in (4, 34)
    )
    assert red > blue + 30 and other_blue > other_red + 30
    assert ax.get_aspect() == pytest.approx(1 / np.cos(np.radians(50.5)), rel=0.01)
    assert ax.xaxis.get_major_formatter()(181) == "179°W"


def test_a_coordinate_may_have_the_name_of_a_summary(ax):
    data = shown.patients()[:40].rename(columns={"dose": "mean", "lat": "sd"})
    shown.drawn(js.Model("Surv(time, status) ~ gp(mean, sd)", data, intervals=1)).plot.field(data, ax)
    assert_allclose(ax.collections[0].get_offsets(), data[["mean", "sd"]])


def test_survival_is_mapped_by_region(ax):
    fit = shown.rich()
    fit.plot.survival_map(1, ax, by="region", draws=20)
    table = fit.standardize(1, by="region", given=0.1, draws=20).set_index("region")
    assert_allclose(ax.collections[0].get_array(), table.loc[list(fit.definition.study.graph.labels), "mean"])
    assert table.loc[shown.REGIONS, "mean"].is_monotonic_decreasing


def test_ranks_show_a_chain_that_is_apart(ax):
    model = js.Model("Surv(time, status) ~ age", shown.patients(), intervals=1)
    shown.fit_of(model, {"age": np.arange(200.0)}).plot.rank("age", ax)
    first, second = (patch.get_data().values - k for k, patch in enumerate(ax.patches))
    assert first[:10].all() and not first[10:].any() and second[10:].all() and not second[:10].any()


def test_martingale_means_are_weighted_means_of_each_level(ax):
    fit = shown.windowed()
    fit.plot.martingale("count", ax)
    table = fit.residuals()
    assert_allclose(ax.containers[0].lines[0].get_ydata(), table.groupby("weight")["martingale"].mean())


def test_an_unconverged_fit_is_marked_and_no_setting_changes():
    plot, before = shown.rich(("R-hat is 2",)).plot, dict(matplotlib.rcParams)
    figures = [
        lambda ax: plot.effect("baseline", ax),
        lambda ax: plot.forest(ax=ax),
        lambda ax: plot.trace("age[interval 2]", ax),
        lambda ax: plot.hazard_ratio(NEW, {"age": 50}, ax=ax),
        lambda ax: plot.cumulative_hazard(NEW, ax=ax),
        lambda ax: plot.regions("family", ax),
        lambda ax: plot.field(ax=ax, term="age.gp", show="sd", grid=8, sites=True, polygons=shown.graph()),
        lambda ax: plot.predictive_check(MARKUP, ax),
        lambda ax: plot.martingale(MARKUP, ax),
        lambda ax: plot.prior_check(ax=ax),
    ]
    figure = Figure((12, 6), dpi=30)
    with warnings.catch_warnings(action="ignore", category=js.ConvergenceWarning):
        for draw, ax in zip(figures, figure.subplots(2, 5).flat, strict=True):
            assert draw(ax) is ax and ax.get_title() == "NOT CONVERGED" and ax.get_xlabel()
    figure.savefig(io.BytesIO())
    assert dict(matplotlib.rcParams) == before


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda plot, ax: plot.effect("agee", ax), "Did you mean `age`"),
        (lambda plot, ax: plot.effect(["age", "baseline[F]"], ax), "share no axis"),
        (lambda plot, ax: plot.effect("age", ax, time_scale="sqrt"), "`time_scale`"),
        (lambda plot, ax: plot.effect("age", [ax]), "one Matplotlib axes"),
        (lambda plot, ax: plot.forest(per=0, ax=ax), "`per`"),
        (lambda plot, ax: plot.trace("age", ax), r"age\[interval 1\]"),
        (lambda plot, ax: plot.survival(shown.patients(), ax=ax), "at most 12 curves"),
        (lambda plot, ax: plot.units({"tmie": "days"}), "Did you mean `time`"),
        (lambda plot, ax: plot.regions("regoin", ax), "Did you mean `region`"),
        (lambda plot, ax: plot.map(pd.DataFrame({"region": ["01", "01"], "mean": 1.0}), ax), "several rows"),
        (lambda plot, ax: plot.map(pd.DataFrame({"region": ["Z"], "mean": 1.0}), ax), "no polygon for `Z`"),
        (lambda plot, ax: plot.survival_map([1, 2], ax), "one `time`"),
        (lambda _, ax: shown.plain().plot.survival_map(ax=ax), "needs a model with"),
        (lambda _, ax: shown.plain("1").plot.forest(ax=ax), "with covariates"),
    ],
)
def test_bad_requests(ax, draw, message):
    with pytest.raises(js.InputError, match=message):
        draw(shown.rich().plot, ax)


@given(st.floats(-180, 180), st.floats(0.5, 150))
def test_no_meridian_splits_a_map(west, width):
    longitudes = (west + np.linspace(0, width, 30) + 180) % 360 - 180
    moved = layers.unwrapped(longitudes, longitudes)
    assert np.ptp(moved) == pytest.approx(width)
    assert_allclose(np.cos(np.radians(moved - longitudes)), 1)


@given(st.floats(allow_nan=False, min_value=-1e300, max_value=1e300, allow_subnormal=False))
def test_a_number_reads_back_to_three_digits(value):
    assert float(marks.number(value).replace(",", "")) == pytest.approx(value, rel=0.0051, abs=0)
