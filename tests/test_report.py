"""The report is one safe page, says what the fit says, and does not grow with the data."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
import shown
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxsurv as js
from jaxsurv.results.report import computed, tabulate, words

SVG = "data:image/svg+xml;base64,"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.pieces, self.rows = set(), [], [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(self.pieces)
        images = [base64.b64decode(link.removeprefix(SVG)) for link in self.links if link.startswith(SVG)]
        self.figures = [" ".join(ElementTree.fromstring(image).itertext()) for image in images]

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]
        self.rows += [[]] if tag == "tr" else []

    def handle_data(self, data):
        self.pieces.append(data)
        if self.lasttag in ("td", "th") and data.strip():
            self.rows[-1].append(data)


def test_the_page_is_whole_and_safe(tmp_path):
    shown.rich().save(tmp_path / "fit.nc")
    with matplotlib.rc_context({"text.usetex": True}):  # the user's settings are neither used nor changed
        before = dict(matplotlib.rcParams)
        path = js.load(tmp_path / "fit.nc").report(
            tmp_path / "r.html", title="<b>A & B", units={"time": "days"}
        )
        assert dict(matplotlib.rcParams) == before
    page = Page(path)
    assert not page.tags & {"script", "b", "link", "iframe", "object"}
    assert all(link.startswith(("#", SVG)) for link in page.links)
    assert "<b>A & B" in page.text and shown.MARKUP in page.text and "is missing" not in page.text
    for phrase in [
        "Converged.",
        "2 strata of sex",
        "intrinsic CAR",
        "The effect of age varies over lon and lat",
    ]:
        assert phrase in page.text
    rows = {row[0]: row[1:] for row in page.rows}
    assert_close = np.testing.assert_allclose
    assert_close([float(rows[region][0]) for region in shown.REGIONS], shown.REGION_EFFECTS, atol=0.01)
    assert "time (days)" in "".join(page.figures) and any(shown.MARKUP in text for text in page.figures)
    assert not any(label in text for label in ("person-", "family-") for text in [page.text, *page.figures])


def test_an_unconverged_fit_says_so_on_every_figure(tmp_path):
    with pytest.warns(js.ConvergenceWarning) as caught:
        page = Page(shown.plain("1", ("R-hat is 2",)).report(tmp_path / "r.html"))
    assert [warning.filename for warning in caught] == [__file__]
    assert "NOT CONVERGED: R-hat is 2" in page.text
    assert len(page.figures) > 5 and all("NOT CONVERGED" in text for text in page.figures)


@pytest.mark.parametrize(
    ("fit", "phrases"),
    [
        (shown.windowed, ["interval-censored", "net survival", "as often as count says", "dose is added"]),
        (shown.beta, ["beta-process prior", "not log hazard ratios", "The risk along dose"]),
    ],
)
def test_other_models(tmp_path, fit, phrases):
    page = Page(fit().report(tmp_path / "r.html"))
    assert all(phrase in page.text for phrase in phrases) and "is missing" not in page.text
    assert "elpd" in page.text


def test_a_large_fit_gives_a_small_page(tmp_path):
    random, n = np.random.default_rng(0), 30_000
    columns = {"time": random.exponential(size=n), "status": 1, "x": random.normal(size=n)}
    data = pd.DataFrame(columns | {"pair": np.arange(n) // 2, "centre": np.arange(n) % 500})
    model = js.Model("Surv(time, status) ~ x + strata(centre) + frailty(pair)", data, intervals=3)
    page = Page(path := shown.drawn(model, count=20).report(tmp_path / "r.html"))
    assert path.stat().st_size < 1e6 and len(page.rows) < 50
    for phrase in [
        "6 of the 500 strata",
        "5,000 of the 15,000 groups",
        "5,000 of the subjects",
        "fit.loo()",
    ]:
        assert phrase in page.text


def test_the_sampled_population_stands_for_the_whole():
    data = js.simulate(5000, effects={"a": 1.0, "b": -0.7}, end=3, seed=1).data
    fit = shown.drawn(
        js.Model("Surv(time, status) ~ a + b", data, intervals=2), {"a": 1.0, "b": -0.7}, count=10
    )
    options = computed.Computed(fit, fit.plot).population
    assert len(options["population"]) == computed.MOST_AVERAGED
    np.testing.assert_allclose(
        fit.standardize([0.3, 2], **options)["mean"], fit.standardize([0.3, 2])["mean"], atol=1e-3
    )


def test_a_report_cannot_take_the_place_of_a_fit(tmp_path):
    with pytest.raises(js.InputError, match=r"end in \.html"):
        shown.plain().report(tmp_path / "fit.nc")
    with pytest.raises(js.InputError, match="no folder"):
        shown.plain().report(tmp_path / "absent" / "r.html")


def test_the_priors_intervals_are_scipys():
    priors = {"age": "student_t(3, 1, 2)", "dose": "cauchy(0, 1)", "frailty.variance": "inverse_gamma(3, 2)"}
    model = js.Model("Surv(time, status) ~ age + dose + frailty()", shown.patients(), priors=priors)
    found = {
        row[0]: [float(end) for end in row[3].split(" to ")] for row in words.prior_rows(model.definition)
    }
    for name, law in zip(priors, [stats.t(3, 1, 2), stats.cauchy(), stats.invgamma(3, scale=2)], strict=True):
        assert found[name] == pytest.approx(law.interval(0.95), rel=0.005)


@given(st.floats(-1e6, 1e6), st.floats(1e-4, 1e4))
def test_an_estimate_is_rounded_far_within_its_interval(mean, half):
    text, interval = tabulate.estimate(mean, mean - half, mean + half)
    found = [float(part.replace(",", "")) for part in (text, *interval.split(" to "))]
    assert found == pytest.approx([mean, mean - half, mean + half], abs=0.051 * half)
