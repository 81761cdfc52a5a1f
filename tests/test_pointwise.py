"""Each subject's likelihood, frailty and deviance under every design, against quadrature on the raw table."""

from dataclasses import replace
from functools import cache

import numpy as np
import oracles
import pandas as pd
import pytest
from by_hand import fit_of
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import jaxsurv as js
from jaxsurv.data.roster import in_blocks
from jaxsurv.draws import LatentDraws
from jaxsurv.dynamic import subjects
from jaxsurv.dynamic.projection import terms_at_rows
from jaxsurv.numerics.frailty_draws import draw_frailty_in_window

CUTS = np.array([0, 0.7, 1.5, 2.2, 4.0])
Z = np.linspace(-8, 8, 801)
DRAWS = 40
TERMS = "tv(a) + b + strata(s) + offset(o) + frailty(g) + icar(r) + gp(x, y) + gp(x, y, by=b)"
EDGES = pd.DataFrame({"from": ["p", "q"], "to": ["q", "r"]})
DESIGNS = {
    "recurrent": (f"Surv(start, time, event) ~ {TERMS} + frailty()", {"id": "id", "graph": EDGES}),
    "windows": ("Interval(left, right) ~ tv(a) + b + frailty()", {}),
    "relative windows": ("Interval(left, right) ~ tv(a) + b + frailty()", {"background": "rate"}),
    "relative": ("Surv(start, time, event) ~ tv(a) + b + frailty()", {"background": "rate", "id": "id"}),
    "no frailty": ("Interval(left, right) ~ tv(a) + b", {"background": "rate"}),
}


@cache
def table(design):
    random, n = np.random.default_rng(1), 90
    data = pd.DataFrame({name: random.normal(size=n) for name in "abo"}).assign(
        x=random.integers(3, size=n),
        y=random.integers(2, size=n),
        s=random.choice(["u", "v"], n),
        g=random.choice(list("ABCDE"), n),
        r=random.choice(list("pqr"), n),
        rate=random.exponential(0.4, n) * (random.random(n) < 0.9),
    )
    if DESIGNS[design][0].startswith("Surv"):
        ends = np.sort(random.uniform(0, 4, (n // 3, 4)), axis=1)
        event = (random.random(n) < 0.6) & ((design == "recurrent") | (np.arange(n) % 3 == 2))
        start, time = ends[:, :3].ravel(), ends[:, 1:].ravel()
        data = data.assign(
            id=[f"n{k // 3}" for k in range(n)], start=start, left=time, time=time, event=event
        )
        return (
            data.assign(w=1 + np.arange(n) // 3 % 3).sample(frac=0.9, random_state=0).reset_index(drop=True)
        )
    kind, (left, right) = np.arange(n) % 5, np.sort(random.uniform(0, 4, (2, n)), axis=0)
    left, right = (
        left * (kind != 0),
        np.select([kind == 1, kind == 2, kind == 3], [left, np.inf, left + 1e-4], right),
    )
    time = np.where(kind == 2, left, right)
    return data.assign(
        id=range(n), start=0, left=left, right=right, time=time, event=kind != 2, w=1 + np.arange(n) % 3
    )


@cache
def fitted(design):
    (formula, options), random = DESIGNS[design], np.random.default_rng(2)
    model = js.Model(formula, table(design), intervals=CUTS, weights="w", ties="exact", **options)
    named = {
        name: random.uniform(0.4, 1.3, DRAWS) if "." in name else random.normal(0, 0.4, (DRAWS, *shape))
        for name, shape in model.definition.shapes.items()
    }
    units = {"gp": 6, "b.gp": 6, "g": 5, "r": 3} if design == "recurrent" else {}
    return fit_of(
        model, named, {name: random.normal(0, 0.4, (DRAWS, count)) for name, count in units.items()}
    )


@cache
def at_draw(design, draw):
    return given_z(design, [draw])


def given_z(design, draws, z=Z):
    """Each subject's log likelihood by (id, z) at the mean of `draws`, and the frailty's sd there."""
    fit, data = fitted(design), table(design)
    at = {name: fit.draws.pooled(name)[draws].mean(0) for name in fit.draws.parameters}
    at |= {name: term.values.reshape(DRAWS, -1)[draws].mean(0) for name, term in fit.draws.latents.items()}
    centred = data[["a", "b"]] - fit.definition.scaling.mean
    found = {}
    for row, (a, b) in zip(data.itertuples(), centred.to_numpy(), strict=True):
        log_rate = at.get("baseline", at.get(f"baseline[{row.s}]")) + a * at["a"] + b * at["b"]
        if design == "recurrent":
            site = 2 * row.x + row.y
            log_rate += row.o + at["g"]["ABCDE".index(row.g)] + at["r"]["pqr".index(row.r)]
            log_rate += at["gp"][site] + b * at["b.gp"][site]
        rate = np.exp(log_rate[:, None] + (z[row.id] if isinstance(z, pd.Series) else z))
        entry, left, time = (
            np.clip(t - CUTS[:-1], 0, np.diff(CUTS)) @ rate for t in (row.start, row.left, row.time)
        )
        background, own = row.rate * ("background" in DESIGNS[design][1]), entry - left
        if row.left < row.time:
            own += np.log(-np.expm1(left - time - background * (row.time - row.left)))
        elif row.event:
            own += np.log(rate[np.sum(row.time > CUTS) - 1] + background)
        found[row.id] = found.get(row.id, 0) + own
    return pd.DataFrame(found).T.sort_index(), at.get("frailty.sd")


def marginal(values, sd):
    if sd is None:
        return values[len(Z) // 2].to_numpy()
    return special.logsumexp(values.to_numpy() + stats.norm.logpdf(Z, scale=sd), axis=1) + np.log(Z[1] - Z[0])


def weights(design):
    return table(design).groupby("id")["w"].first().to_numpy()


@pytest.mark.parametrize("design", DESIGNS)
def test_log_likelihood_and_dic_equal_quadrature(design, monkeypatch):
    monkeypatch.setattr(subjects, "VALUES_AT_ONCE", 100)  # so that there are several blocks
    fit, expected = fitted(design), np.array([marginal(*at_draw(design, k)) for k in range(DRAWS)])
    found = fit.to_datatree(log_likelihood=True)["log_likelihood"]["outcome"]
    np.testing.assert_allclose(
        found.values.reshape(DRAWS, -1), expected.repeat(weights(design), axis=1), atol=1e-4
    )
    assert list(found["label"].values) == list(np.unique(table(design)["id"]).repeat(weights(design)))
    mean, at_mean = (
        -2 * weights(design) @ each for each in (expected.mean(0), marginal(*given_z(design, slice(None))))
    )
    assert fit.dic()["dic"] == pytest.approx(2 * mean - at_mean, abs=3e-3)


@pytest.mark.parametrize("design", ["recurrent", "relative windows"])
def test_frailties_follow_their_conditional(design):
    fit, ranks = fitted(design), []
    for k, drawn in enumerate(fit.frailty_draws().reshape(DRAWS, -1)):
        values, sd = at_draw(design, k)
        density = special.softmax(values.to_numpy() + stats.norm.logpdf(Z, scale=sd), axis=1)
        ranks.append(np.sum(density * (drawn[:, None] > Z), axis=1))
    assert stats.kstest(np.ravel(ranks), "uniform").pvalue > 0.01
    assert list(fit.frailty().index) == list(values.index)


def test_conditional_dic_takes_windows_and_weights():
    design = "relative windows"
    expected, means = 0.0, 0.0
    for k in range(DRAWS):
        values, sd = at_draw(design, k)
        density = special.softmax(values.to_numpy() + stats.norm.logpdf(Z, scale=sd), axis=1)
        expected -= 2 * weights(design) @ np.sum(density * values.to_numpy(), axis=1) / DRAWS
        means += density @ Z / DRAWS
    found, at_mean = fitted(design).dic("conditional"), given_z(design, slice(None), pd.Series(means))[0][0]
    assert found["mean_deviance"] == pytest.approx(expected, rel=0.015)
    assert found["deviance_at_mean"] == pytest.approx(-2 * weights(design) @ at_mean, rel=0.015)


def test_the_variance_that_knots_omit_is_integrated_out():
    random, data = np.random.default_rng(0), table("relative")
    data = data.assign(x=np.r_[0.5, 0.5, random.random(len(data) - 2)], y=0.0)
    model = js.Model("Surv(time, event) ~ gp(x, y)", data, intervals=1)
    fit = fit_of(model, {"baseline": [[-1.0], [-0.5]], "gp.sd": [0.5, 0.7]})
    method = {"knots": 12, "kriged_at": 0.2, "span": [-3.0, 1.0], "log_leftover": [-1.0]}
    places = np.c_[np.r_[np.linspace(0, 1, 12), 0.5], np.zeros(13)]
    latents = {"gp": LatentDraws(random.normal(size=(2, 1, 13)), 1, places, method)}
    fit, term = (
        replace(fit, draws=replace(fit.draws, latents=latents)),
        terms_at_rows(fit.definition, latents)["gp"],
    )
    log_rate, variance = -0.5 + term.matrix @ latents["gp"].values[1, 0], 0.49 / np.e * term.leftover
    rows = zip(data["event"], log_rate + np.log(data["time"]), variance.clip(1e-9), strict=True)
    expected = data["event"] * log_rate + [oracles.frailty_integral(*row) for row in rows]
    found = fit.to_datatree(log_likelihood=True)["log_likelihood"]["outcome"].values[1, 0]
    assert variance[0] == 0 < variance[2]
    np.testing.assert_allclose(found, expected, atol=2e-5)


def test_subjects_are_named_by_id():
    assert list(fitted("recurrent").frailty(["n7", "n2"]).index) == ["n7", "n2"]
    with pytest.raises(js.InputError, match="`7` is none"):
        fitted("recurrent").frailty([7])


@settings(max_examples=30)
@given(st.sampled_from([0, 3]), st.floats(-30, 5), st.floats(-25, 12), st.floats(-8, 3.5))
def test_draws_in_a_window_follow_their_density(events, log_hazard, log_gap, log_variance):
    arguments = (np.full(3000, value) for value in (events, log_hazard, log_gap, np.exp(log_variance)))
    draws = draw_frailty_in_window(*arguments, np.random.default_rng(0))
    z = np.linspace(draws.min() - 3 * draws.std(), draws.max() + 3 * draws.std(), 20_001)
    log_density = events * z - np.exp(log_hazard + z) + np.log(-np.expm1(-np.exp(log_gap + z)))
    cdf = np.cumsum(special.softmax(log_density - z**2 / (2 * np.exp(log_variance))))
    assert stats.kstest(np.interp(draws, z, cdf), "uniform").pvalue > 1e-4


@given(st.lists(st.integers(1, 9), min_size=1, max_size=40), st.integers(9, 30))
def test_blocks_hold_whole_subjects_and_are_full(sizes, room):
    blocks = in_blocks(np.array(sizes), room)
    assert [size for block in blocks for size in sizes[block]] == sizes
    assert all(sum(sizes[block]) <= room for block in blocks)
    assert all(sum(sizes[block]) + sizes[block.stop] > room for block in blocks[:-1])
