"""Entry, subjects, weights, strata, groups and fields, from the formula to a model's defaults."""

import json
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import jaxsurv as js
from jaxsurv.cli import job
from jaxsurv.cli.batch import _tasks
from jaxsurv.data.geometry import to_cartesian, to_lonlat
from jaxsurv.data.quantiles import quantiles
from jaxsurv.dynamic.definition import Definition
from jaxsurv.files import fingerprint
from jaxsurv.spec.formula import parse_formula

RANDOM, N = np.random.default_rng(4), 60
DATA = pd.DataFrame(
    {
        "who": np.arange(N),
        "s": RANDOM.uniform(0, 1, N),
        "t": RANDOM.uniform(1, 9, N),
        "d": RANDOM.random(N) < 0.7,
        "age": RANDOM.normal(60, 10, N),
        "dose": RANDOM.gamma(2, 1, N),
        "sex": np.tile(["m", "f"], N // 2),
        "ward": np.arange(N) % 5,
        "lon": RANDOM.uniform(-3, 3, N),
        "lat": RANDOM.uniform(50, 55, N),
        "w": RANDOM.integers(0, 4, N),
        "rate": 0.01,
    }
)
GRAPH = [(0, 1), (1, 2), (3, 4), (4, 5)]
TERMS = "tv(age) + bs(dose, df=6) + strata(sex) + offset(lat / 50) + bym2(ward)"
FORMULA = f"Surv(s, t, d) ~ {TERMS} + gp(lon, lat, lonlat=True, by=age)"
QUICK = settings(derandomize=True, max_examples=10, database=None, deadline=None)


def define(text=FORMULA, data=DATA, **options):
    text = text if "~" in text else f"Surv(t, d) ~ {text}"
    graph = {"graph": GRAPH} if "bym2" in text or "icar" in text else {}
    return js.Model(text, data, **graph | options).definition


def defaults(definition):
    """Every number that a model derives from its data."""
    priors = [
        *definition.priors.first.values(),
        *(hyper.prior for hyper in definition.priors.hypers.values()),
    ]
    knots = definition.study.design.codings[1].knots
    means = [*definition.scaling.mean, *definition.by_means.values()]
    return np.r_[definition.cuts, knots, means, *(prior.arguments for prior in priors)]


@pytest.mark.parametrize("coarse", [False, True])
def test_a_weight_is_the_row_repeated(coarse):
    data = DATA.assign(t=np.ceil(DATA["t"])) if coarse else DATA
    weighted, repeated = (
        define(data=data, weights="w"),
        define(data=data.loc[data.index.repeat(data["w"])], ties="auto" if coarse else "exact"),
    )
    np.testing.assert_allclose(defaults(weighted), defaults(repeated), rtol=1e-9)
    assert weighted.study.weightless == (DATA["w"] == 0).sum() and weighted.study.weight.min() == 1


@QUICK
@given(st.integers(0, 10_000), st.booleans())
def test_splitting_and_shuffling_rows_changes_no_default(seed, coarse):
    data = DATA.assign(t=np.ceil(DATA["t"]) + 1) if coarse else DATA
    middle = data["s"] + np.random.default_rng(seed).random(N) * (data["t"] - data["s"] - coarse)
    split = pd.concat([data.assign(t=middle, d=False), data.assign(s=middle)]).sample(
        frac=1, random_state=seed
    )
    whole, parts = (define(data=rows, id="who", weights="w") for rows in (data, split))
    np.testing.assert_allclose(defaults(parts), defaults(whole), rtol=1e-9)
    assert (parts.study.unit, parts.sites.alone.any()) == (1 if coarse else None, False)
    assert whole.sites.alone[whole.sites.of_row].tolist() == (whole.study.weight == 1).tolist()


@QUICK
@given(
    st.lists(st.tuples(st.integers(0, 20), st.integers(1, 5)), min_size=1),
    st.sampled_from(["linear", "lower"]),
)
def test_weighted_quantiles_are_numpys_of_the_repeated_values(rows, method):
    (values, weight), levels = np.array(rows).T, np.arange(21) / 20
    expected = np.quantile(values.repeat(weight), levels, method=method)
    np.testing.assert_allclose(quantiles(values, levels, weight, method), expected)


def test_the_baselines_prior_is_the_crude_rate_at_offset_zero():
    at_risk = DATA["w"] @ ((DATA["t"] - DATA["s"]) * np.exp(DATA["lat"] / 50))
    centre = define(weights="w").priors.first["baseline.at_means"].arguments[0]
    assert centre == pytest.approx(np.log(DATA["w"] @ DATA["d"] / at_risk))


def test_names_and_their_order():
    definition = define(
        "strata(sex, ward > 2) + icar(ward, scale=False) + frailty(ward) + gp(s, by=age) + gp(s) + tv(dose)"
    )
    assert definition.path_names == [*(f"baseline[{sex}, {k}]" for sex in "fm" for k in (0, 1)), "dose"]
    assert definition.walk_names == [*["baseline.walk_sd"] * 4, "dose.walk_sd"]
    assert list(definition.priors.hypers)[2:] == [
        "gp.sd",
        "gp.range",
        "age.gp.sd",
        "age.gp.range",
        "ward.sd",
        "ward.frailty.sd",
    ]
    assert (definition.constant_names, definition.formula.groups[0].scale) == (["age"], False)
    expected = 2 * (DATA["sex"] == "m") + (DATA["ward"] > 2)
    assert definition.study.stratum.codes.tolist() == expected.tolist()


def test_a_spatially_varying_effect_has_the_prior_of_its_unit():
    years, days = (define(data=DATA.assign(age=DATA["age"] * unit)) for unit in (1, 365))
    rates = [each.priors.hypers["age.gp.sd"].prior.arguments[0] for each in (years, days)]
    assert rates[1] == pytest.approx(365 * rates[0])


@pytest.mark.parametrize(
    ("text", "law"), [("beta(0.2, 3)", stats.beta(0.2, 3)), ("uniform(0.5, 1)", stats.uniform(0.5, 0.5))]
)
def test_mixing_priors(text, law):
    hyper, scores = (
        define(priors={"ward.mixing": text}).priors.hypers["ward.mixing"],
        np.linspace(-24, 24, 97),
    )
    logs, inner = hyper.log_quantile(scores), np.abs(scores) < 5
    np.testing.assert_allclose(np.exp(logs[inner]), law.ppf(stats.norm.cdf(scores[inner])), rtol=1e-7)
    assert np.isfinite(logs).all() and (np.diff(logs) >= 0).all() and logs[-1] <= 0


def test_distances_on_the_sphere_are_chords_in_km():
    places = np.array([[179.5, 0], [-179.5, 0], [-0.1276, 51.5072], [2.3522, 48.8566]])
    points = to_cartesian(places)
    np.testing.assert_allclose(np.linalg.norm(points[::2] - points[1::2], axis=1), [111.19, 343.5], rtol=1e-3)
    np.testing.assert_allclose(to_lonlat(points), places, atol=1e-9)
    assert len(np.unique(to_cartesian(np.array([[-0.1, 9], [359.9, 9], [5, 90], [80, 90]])), axis=0)) == 2


def test_the_date_line_changes_no_default():
    moved = DATA.assign(lon=(DATA["lon"] + 360) % 360 - 180)
    np.testing.assert_allclose(defaults(define(data=moved)), defaults(define()), rtol=1e-7)


def test_new_rows_are_coded_as_the_training_rows():
    study = define(f"{FORMULA} + frailty(who)").study
    new = study.predictors(pl.from_pandas(DATA.iloc[[7, 2]].assign(who=[7.0, 99])))
    for found, trained in [
        (new.x, study.x),
        (new.offset, study.offset),
        (new.coordinates, study.coordinates),
    ]:
        np.testing.assert_array_equal(found, trained[[7, 2]])
    assert (new.stratum.codes.tolist(), new.groups["who"].codes.tolist()) == ([0, 1], [7, -1])
    bare = study.predictors(DATA[["age", "dose", "sex", "lat"]][:1])
    assert (bare.coordinates, bare.groups["ward"].codes.tolist()) == (None, [-1])
    for column, message in [("sex", "unseen stratum, such as `9`, in row 0"), ("ward", "no region `9`")]:
        with pytest.raises(js.InputError, match=message):
            study.predictors(DATA[:1].assign(**{column: 9}))


def test_a_definition_comes_back_from_its_dict_and_the_graph_is_in_its_fingerprint():
    options = {"data": DATA.assign(t=np.ceil(DATA["t"])), "id": "who", "weights": "w", "background": "rate"}
    first, other = define(**options), define(**options, graph=[*GRAPH, (0, 2)])
    second = Definition.from_dict(json.loads(json.dumps(first.to_dict())), first.study.frame)
    assert (second.to_dict(), second.describe()) == (first.to_dict(), first.describe())
    for name in ("time", "left", "start", "subject", "weight", "background", "offset", "share", "x"):
        np.testing.assert_array_equal(getattr(second.study, name), getattr(first.study, name), strict=True)
    assert len({fingerprint(each.to_dict(), each.study.frame) for each in (first, second, other)}) == 2


def test_a_model_says_what_it_read():
    data = {
        "s": [0, 2, 0, 1, 0, 0],
        "t": [2, 5.5, 4, 3.2, 1, 1],
        "d": [0, 1, 1, 0, 1, None],
        "who": [*"aabcde"],
    }
    data |= {"w": [2, 2, 1, 1, 0, 1], "g": [1, 1, 2, 1, 2, 2], "x": [0, 0, 1, 2, 3, 4]}
    options = {"id": "who", "weights": "w", "missing": "drop", "ties": "exact", "intervals": [0, 2, 6]}
    assert define("Surv(s, t, d) ~ strata(g) + frailty(g) + gp(x)", data, **options).describe()[1:] == [
        "4 rows, 4 subjects, 3 events, 17.2 time at risk, 3 sites; 1 dropped for missing values; "
        "1 dropped for a weight of 0",
        "2 strata: 1 and 2",
        "frailty(g): 2 groups of 1 to 3 rows",
        "2 intervals on the events clock, cut at 0, 2, 6",
    ]


def changed(column, value, row=3):
    return {"data": DATA.assign(**{column: DATA[column].where(DATA.index != row, value)})}


RECURRENT = DATA.assign(s=DATA["who"], t=DATA["who"] + 0.5)
MANY = pd.concat([DATA] * 9, ignore_index=True).assign(who=np.arange(9 * N))
REFUSALS = [
    ("Surv(s, t, d) ~ frailty()", {}, "needs `id=`"),
    ("Surv(s, t, d) ~ 1", changed("who", 5) | {"id": "who"}, "overlap in time (`who` `5`) in rows 3 and 5"),
    ("1", {"id": "ward"}, "leave out `id=` and write `frailty(ward)`"),
    ("Surv(t, s, d) ~ 1", {}, "The stop `s` is before the start `t`"),
    ("Surv(t + 0, t, d) ~ 1", {}, "An event has no time at risk"),
    ("1", {"id": "whom"}, "Did you mean `who`?"),
    ("1", {"weights": DATA["w"]}, "must be the name of a column"),
    ("1", changed("w", -1) | {"weights": "w"}, "`w` is negative in row 3"),
    ("1", changed("w", np.inf) | {"weights": "w"}, "`w` is infinite in row 3"),
    ("1", changed("w", None) | {"weights": "w"}, "`w` has 1 (row 3)"),
    ("1", {"data": DATA.assign(w=0), "weights": "w"}, "is 0 in all rows"),
    ("frailty()", changed("w", 0.5) | {"weights": "w"}, "not a whole number in row 3"),
    ("Surv(s, t, d) ~ 1", {"data": RECURRENT, "id": "ward", "weights": "w"}, "changes within a subject"),
    ("Surv(s, t, d) ~ 1", {"data": RECURRENT, "id": "ward", "background": "rate"}, "after its event"),
    (
        "Surv(s, t, d) ~ frailty()",
        {"data": RECURRENT.assign(d=DATA["who"] < 5), "id": "ward", "background": "rate"},
        "is followed after its event in rows 0, 1, 2, 3 and 4",
    ),
    ("Surv(t * 365, d) ~ 1", {"background": "rate"}, "divide a yearly rate by 365.25"),
    ("1", changed("rate", -1) | {"background": "rate"}, "`rate` is negative in row 3"),
    ("1", {"ties": "efron"}, "`ties` must be one of"),
    ("sex + strata(sex)", {}, "`sex[m]` is constant within each stratum"),
    ("age + I(age + ward) + strata(ward)", {}, "duplicates `age`, up to unit and origin in each stratum"),
    ("strata(who)", {"data": MANY}, "540 strata; the limit is 500. For many groups, write `frailty(who)`"),
    (
        "strata(sex)",
        {"evolution": "full", "priors": {"walk.covariance": "inverse_wishart(5, 1)"}},
        "share one",
    ),
    ("offset(age * 100)", {}, "write `offset(log(x))`"),
    ("offset(log(t))", {}, "counts time at risk already"),
    ("strata(d)", {}, "`d` is in the outcome"),
    ("frailty(t)", {}, "`t` is in the outcome"),
    ("frailty(rate)", {}, "`rate` is constant"),
    ("frailty() + frailty(who)", {}, "group the rows in the same way"),
    ("frailty(gp) + gp(s)", {"data": DATA.assign(gp=DATA["ward"])}, "would be named `gp.sd`"),
    (
        "frailty(ward) + ward.sd",
        {"data": DATA.assign(**{"ward.sd": DATA["age"]})},
        "would be named `ward.sd`",
    ),
    ("bym2(ward)", {"priors": {"ward.mixing": "gamma(1, 1)"}}, "must be one of: beta(a, b), uniform"),
    ("bym2(ward)", {"priors": {"ward.mixing": "uniform(0, 2)"}}, "within 0 and 1"),
    ("bym2(ward) + frailty(ward)", {}, "Keep one"),
    ("icar(ward, scale=2)", {}, "must be True or False"),
    ("gp(lon, lat)", {}, "Write `gp(lon, lat, lonlat=True)`"),
    ("gp(lat, lon, lonlat=True)", {}, "are they swapped?"),
    ("gp(lon, lat, lonlat=True)", changed("lat", 120), "`lat` is beyond 90 in row 3"),
    ("gp(lon, lat, lonlat=True)", changed("lon", 5e5), "are not degrees"),
    ("gp(lon, lonlat=True)", {}, "takes two columns"),
    ("gp(s) + gp(dose, by=age)", {}, "the same coordinates"),
    ("gp(s, by=sex)", {}, 'For a 0/1 indicator, write `sex == "..."`'),
    ("age:strata(sex)", {}, "a term of its own"),
    ("strata(sex):age", {}, "a term of its own"),
    ("(1 | ward)", {}, "as `frailty(ward)`"),
    ("cluster(who)", {}, "pass `id=`"),
]


@pytest.mark.parametrize(("text", "options", "message"), REFUSALS, ids=[case[2] for case in REFUSALS])
def test_refusals(text, options, message):
    with pytest.raises(js.InputError, match=re.escape(message)):
        define(text, **options)


@pytest.mark.parametrize("build", [js.BetaProcessModel, js.partial_likelihood])
@pytest.mark.parametrize(
    "term",
    [
        "strata(sex)",
        "offset(s)",
        "frailty(ward)",
        "icar(ward)",
        "bym2(ward)",
        "gp(s, by=age)",
        "Interval(s, t)",
    ],
)
def test_proportional_models_refuse_what_they_cannot_fit(build, term):
    text = f"{term} ~ age" if term.startswith("Interval") else f"Surv(t, d) ~ age + {term}"
    with pytest.raises(js.InputError, match=re.escape(f"`{term.partition('(')[0]}()` is not supported")):
        build(text, DATA)


def test_a_multiplier_gets_a_constant_effect_only_if_it_has_none():
    for terms, count in [("1", 1), ("tv(age)", 1), ("bs(age)", 1), ("age:sex", 2)]:
        assert len(parse_formula(f"Surv(t, d) ~ gp(x, by=age) + {terms}").effects) == count
    for terms, names in [("sex", ("sex[m]",)), ("C(sex)", ("sex[m]",)), ("strata(sex)", ())]:
        assert define(f"gp(s, by=sex == 'm') + {terms}").study.design.names == names
    assert define("gp(s, by=ward) + strata(ward)").study.design.names == ()
    assert len(define("gp(s, by=age > 60) + age").study.design.names) == 2


def test_a_config_and_its_batch_carry_every_option(tmp_path):
    DATA.to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "edges.csv").write_text("from,to\n0,1\n1,2\n2,3\n")
    (tmp_path / "wards.csv").write_text("ward\n0\n1\n2\n3\n4\n")
    (path := tmp_path / "c.toml").write_text(
        'formula = "Surv(s, t, d) ~ icar(ward)"\ndata = "data.csv"\n'
        'graph = "edges.csv"\ngraph_label = "ward"\n'
        'graph_regions = "wards.csv"\nid = "who"\nweights = "w"\nbackground = "rate"\nties = "exact"\n'
        '[variants]\nplain = "Surv(s, t, d) ~ age"\nareas = "Surv(s, t, d) ~ age + bym2(ward)"\n'
    )
    tasks = list(_tasks({path: job.read_config(path, {}, {})}, "sex", tmp_path / "out"))
    studies = [job.build_model(task.config, task.rows).definition.study for task in tasks]
    assert [study.graph and len(study.graph.labels) for study in studies] == [None, None, 5, 5]
    assert sum(study.weight.sum() for study in studies) == 2 * DATA["w"].sum()
    assert all(study.background is not None and study.subject is not None for study in studies)
