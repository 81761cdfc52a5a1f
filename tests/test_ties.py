"""Coarse times, windows, and the cuts that suit them."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxsurv as js

RANDOM = np.random.default_rng(3)
MONTHS, DIED = RANDOM.exponential(9, 400), RANDOM.random(400) < 0.8


def study(time, event=1, formula="Surv(t, d) ~ 1", columns=(), **options):
    return js.Model(formula, {"t": time, "d": event, **dict(columns)}, **options).definition.study


WRITTEN = [
    (1 / 12, lambda t: t.round(2)),  # too rough for midpoints, whose lattice is half as wide
    *[(1 / 12, lambda t, digits=digits: t.round(digits)) for digits in (3, 4, 5, 8)],
    *[(unit, lambda t: t) for unit in (1, 30.44, 365.25)],
    (30.4375, np.round),
    (30.4375 / 365.25, lambda t: np.round(t * 365.25) / 365.25),
    (1 / 12, lambda t: t.astype(np.float32)),
    (1 / 12, lambda t: np.array([float(f"{value:g}") for value in t])),
]
ROUNDED = [(*case, rounding) for case in WRITTEN for rounding in (np.ceil, np.floor)]
ROUNDED += [(*case, lambda t: np.floor(t) + 0.5) for case in WRITTEN[1:]]


@pytest.mark.parametrize(("unit", "written", "rounding"), ROUNDED)
def test_each_window_holds_the_true_time(unit, written, rounding):
    time = written(rounding(MONTHS) * unit)
    found = study(time, DIED)
    assert found.unit == pytest.approx(unit, rel=1e-3)
    np.testing.assert_allclose(found.left[DIED] / found.unit, np.floor(MONTHS[DIED]), atol=1e-9)
    np.testing.assert_allclose(found.time[DIED] / found.unit, np.ceil(MONTHS[DIED]), atol=1e-9)


@settings(derandomize=True, max_examples=25, database=None, deadline=None)
@given(st.floats(1e-6, 1e9))
def test_any_unit_gives_the_same_windows_and_cuts(unit):
    base, other = (js.Model("Surv(t, d) ~ 1", {"t": np.ceil(MONTHS) * u, "d": DIED}) for u in (1, unit))
    np.testing.assert_allclose(other.definition.study.left / unit, base.definition.study.left, rtol=1e-9)
    np.testing.assert_allclose(other.cuts / unit, base.cuts, rtol=1e-9)
    assert (base.cuts % 1 == 0).all()


@pytest.mark.parametrize("rounding", [np.ceil, np.floor])
@pytest.mark.parametrize(("months", "days_per_unit"), [(1, 1), (1, 365.25), (12, 1), (12, 30.44)])
def test_days_between_dates_known_to_the_month_or_year_are_on_its_lattice(months, days_per_unit, rounding):
    first = np.datetime64("1990-01") + months * np.random.default_rng(0).integers(0, 24, 400)
    last = first + months * rounding(MONTHS).astype(int)
    days = (last.astype("datetime64[D]") - first.astype("datetime64[D]")).astype(float)
    found = study(days / days_per_unit, DIED)
    assert found.unit == pytest.approx(months * 30.4375 / days_per_unit, rel=2e-3)
    np.testing.assert_allclose(found.left[DIED] / found.unit, np.floor(MONTHS[DIED]), atol=1e-9)


def test_a_few_calendar_years_are_a_lattice():
    assert study([365, 365, 366, 730, 731, 1095, 1096]).unit == 365


def test_the_censored_count_half_their_last_unit_except_at_the_end():
    up = study([2, 2, 4, 4, 6, 6], [1, 1, 1, 0, 1, 0])
    assert (up.left.tolist(), up.time.tolist()) == ([0, 0, 2, 3, 4, 6], [2, 2, 4, 3, 6, 6])
    down = study([0, 0, 0, 2, 2, 4], [1, 1, 0, 1, 0, 0])
    assert (down.left.tolist(), down.time.tolist()) == ([0, 0, 1, 2, 3, 4], [2, 2, 1, 4, 3, 4])


def test_a_stand_in_for_zero_is_no_finer_lattice():
    found = study(np.floor(MONTHS).clip(0.5), DIED)
    np.testing.assert_array_equal(found.time, study(np.floor(MONTHS), DIED).time)


@pytest.mark.parametrize("strays", [[2.37], [0.37], [0.0], [1.5, 1.5, 0.61, 3.29]])
def test_a_few_times_off_the_lattice_stay_exact_and_move_no_window(strays):
    years = np.ceil(MONTHS / 12)
    found, clean = study(np.r_[years, strays], np.r_[DIED, np.ones(len(strays), bool)]), study(years, DIED)
    np.testing.assert_array_equal(found.left[:400], clean.left)
    np.testing.assert_array_equal(found.left[400:], found.time[400:])


def test_a_censored_row_of_no_length_moves_no_window():
    found = study(np.r_[np.ceil(MONTHS), 0], np.r_[DIED, False])
    np.testing.assert_array_equal(found.time, np.r_[study(np.ceil(MONTHS), DIED).time, 0])


def test_only_a_subjects_last_row_is_grouped():
    rows = {"s": [0, 2, 0, 1, 2.5, 0, 0], "who": [1, 1, 2, 2, 3, 4, 5]}
    times = [2, 3, 1, 3, 3, 3, 5], [0, 0, 1, 1, 1, 1, 0], "Surv(s, t, d) ~ 1", rows
    linked, unlinked = study(*times, id="who"), study(*times)
    assert (linked.left.tolist(), linked.time.tolist()) == (
        [2, 2.5, 1, 2, 2.5, 2, 5],
        [2, 2.5, 1, 3, 3, 3, 5],
    )
    assert (unlinked.left.tolist(), unlinked.time.tolist()) == ([2, 3, 0, 2, 2.5, 2, 5], times[0])


def test_when_ties_are_grouped():
    fine, heaped = np.ceil(MONTHS * 30), np.where(MONTHS < 1, 1, MONTHS)
    assert study(fine, DIED).unit is None and study(fine, DIED, ties="grouped").unit == 1
    assert study(np.ceil(MONTHS), DIED, ties="exact").left is None
    assert study([1, 2, 3, 5, 8]).unit is None  # each holds a fifth of the events, but none is tied
    assert study([1, 2, 3, 5, 8], columns={"w": [1, 2, 1, 1, 1]}, weights="w").unit == 1
    assert study(heaped, DIED).unit is None
    assert study(np.ceil(MONTHS), formula="Interval(t, t + 0) ~ 1").left is None
    assert js.BetaProcessModel("Surv(t, d) ~ 1", {"t": [1, 1, 2], "d": 1}).definition.study.left is None
    with pytest.raises(js.InputError, match="multiples of one unit, and `t` has none"):
        study(heaped, DIED, ties="grouped")
    with pytest.raises(js.InputError, match="states its own windows"):
        study(fine, formula="Interval(t, t + 1) ~ 1", ties="grouped")


@settings(derandomize=True, max_examples=25, database=None, deadline=None)
@given(st.integers(0, 10_000), st.integers(2, 30))
def test_chance_makes_no_coarser_lattice(seed, count):
    days = np.r_[1, 1, np.random.default_rng(seed).integers(1, 3000, count)]
    assert study(days, ties="grouped").unit == 1


def test_a_model_says_that_it_groups_and_given_cuts_reach_the_last_window():
    model = js.Model("Surv(t, d) ~ 1", {"t": [0, 0, 1, 3], "d": 1}, intervals=[0, 1, 3])
    assert "rounded down to units of 1" in repr(model) and model.cuts.tolist() == [0, 1, 4]


def test_every_kind_of_window(tmp_path):
    (tmp_path / "d.csv").write_text("l,r\n4,4\n0,6\n,8\n2,6\n4,\n6,Inf\n8,NA\n0,0\nNA,NA\n")
    model = js.Model("Interval(l / 2, r / 2) ~ 1", tmp_path / "d.csv", missing="drop")
    found = model.definition.study
    assert found.left.tolist() == [2, 0, 0, 1, 2, 3, 4, 0.5]
    assert found.time.tolist() == [2, 3, 4, 3, 2, 3, 4, 0.5]
    assert (found.event.tolist(), found.dropped) == ([1, 1, 1, 1, 0, 0, 0, 1], 1)
    assert "2 exact, 2 left-censored, 1 interval-censored, 3 right-censored" in repr(model)


@pytest.mark.parametrize(
    ("left", "right", "message"),
    [
        ([1, 5], [2, 4], "before the left end `l` in row 1"),
        ([1, -1], [2, 4], "`l` is negative in row 1"),
        ([1, np.inf], [2, np.inf], "`l` is inf in row 1"),
        ([1, 2], [None, np.inf], "no events"),
        ([1, None, 1], [2, None, 3], "Values are missing"),
    ],
)
def test_refused_windows(left, right, message):
    with pytest.raises(js.InputError, match=re.escape(message)):
        js.Model("Interval(l, r) ~ 1", {"l": left, "r": right})


def inspected(visits):
    """Windows for MONTHS, from each subject's times of inspection."""
    grid = np.c_[np.zeros(400), visits, np.full(400, np.inf)]
    after = (grid < MONTHS[:, None]).sum(axis=1)
    return {"l": grid[np.arange(400), after - 1], "r": grid[np.arange(400), after]}


@pytest.mark.parametrize("rounds", [[10], [5, 10], [2, 4, 6, 12, 24]])
def test_rounds_of_inspection_get_an_interval_each(rounds):
    visits = rounds + np.random.default_rng(0).uniform(-0.2, 0.2, (400, len(rounds)))
    cuts = js.Model("Interval(l, r) ~ 1", inspected(visits)).cuts
    np.testing.assert_allclose(cuts[1:], np.add(rounds, 0.2), atol=0.02)
    assert len(js.Model("Interval(l, r) ~ 1", inspected(visits), intervals=2).cuts) <= 3


def test_scattered_inspections_fill_every_interval():
    data = inspected(np.random.default_rng(0).exponential(4, (400, 5)).cumsum(axis=1))
    cuts = js.Model("Interval(l, r) ~ 1", data).cuts
    assert len(cuts) == 21 and np.isin(cuts[1:], np.r_[data["l"], data["r"]]).all()


def test_no_interval_ends_before_anyone_is_at_risk():
    model = js.Model("Surv(s, t, d) ~ 1", {"s": 700, "t": 700 + MONTHS, "d": DIED})
    assert model.cuts[1] > 700 and len(model.cuts) == 21
