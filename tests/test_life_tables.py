import itertools
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxsurv as js


def rate(age, year, sex):
    return 1e-4 * np.exp(0.07 * age - 0.01 * (year - 2000) + 0.4 * (sex == "m"))


CELLS = list(itertools.product(range(101), range(2000, 2021), "fm"))
TABLE = pd.DataFrame(CELLS, columns=["age", "year", "sex"]).assign(mx=[rate(*cell) for cell in CELLS])
DATA = pd.DataFrame(
    {"time": [0.2, 1.0, 8.0], "age": [60.5, 70, 97], "year": [2000.9, 2010, 2015], "sex": [*"fmf"]}
)
EXPECTED = np.array([rate(60, 2001, "f"), rate(71, 2011, "m"), rate(100, 2020, "f")])


def look_up(data=DATA, table=TABLE, **options):
    return js.population_hazards(data, table, **{"time_unit": "years", "hazard": "mx"} | options)


@settings(derandomize=True, max_examples=10, database=None, deadline=None)
@given(st.integers(0, 10_000), st.sampled_from([("years", 1), ("months", 12), ("days", 365.25)]))
def test_hazards_are_those_of_the_attained_age_and_year(seed, unit):
    random = np.random.default_rng(seed)
    time, age, year = random.uniform((0, 0, 2000), (10, 90, 2010), (50, 3)).T
    data = {"time": time * unit[1], "age": age, "year": year, "sex": random.choice(["f", "m"], 50)}
    expected = rate(np.floor(age + time), np.floor(year + time), data["sex"]) / unit[1]
    np.testing.assert_allclose(
        look_up(data, TABLE.sample(frac=1, random_state=seed), time_unit=unit[0]), expected
    )


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (TABLE["mx"] * 1e5, {"hazard": "v", "per": 100_000}),
        (TABLE["mx"] / 365.25, {"hazard": "v", "hazard_unit": "days"}),
        (1 - np.exp(-TABLE["mx"]), {"hazard": None, "death_probability": "v"}),
        (np.exp(-TABLE["mx"]), {"hazard": None, "survival_probability": "v"}),
    ],
)
def test_each_kind_of_value(values, options):
    np.testing.assert_allclose(look_up(table=TABLE.assign(v=values), **options), EXPECTED)


def test_age_as_the_time_scale():
    data = DATA.assign(time=DATA["age"] + DATA["time"], born=DATA["year"] - DATA["age"]).drop(columns="age")
    np.testing.assert_allclose(look_up(data, age=None, year="born"), EXPECTED)


def test_bands_in_a_file(tmp_path):
    rows = [
        f"{age};{year};0,{k}{j}5"
        for k, age in enumerate(["<1", "1-4", "5 to 84", "85+"])
        for j, year in enumerate(["2000-2009", "2010-2019"])
    ]
    (tmp_path / "t.csv").write_text("\n".join(["Life table", "", "Age;Period;mx", *rows]))
    data = {"time": 0.5, "age": [0, 0.5, 84, 104], "year": [2000, 2009.5, 2009, 2025]}
    found = look_up(data, tmp_path / "t.csv", by=(), table_columns={"age": "Age", "year": "Period"})
    assert found.tolist() == [0.005, 0.115, 0.205, 0.315]


def test_dates_one_period_and_missing_values():
    dates = pd.to_datetime(["2000-11-25", None, "2015-01-01"])
    np.testing.assert_allclose(look_up(DATA.assign(year=dates)), EXPECTED * [1, np.nan, 1])
    one = look_up(
        DATA.assign(age=DATA["age"] * 12), TABLE[TABLE["year"] == 2001], year=None, age_unit="months"
    )
    assert one[0] == EXPECTED[0]


REFUSALS = [
    ({"data": DATA.assign(time=DATA["time"] * 365)}, "over 130 years in rows 0, 1 and 2"),
    (
        {"data": DATA.assign(year=[1990, 2010, 2030])},
        "year at exit is outside the life table in rows 0 and 2",
    ),
    ({"data": DATA.assign(sex=[0, 1, 0])}, "no `sex` of `0` and `1`"),
    ({"data": DATA.assign(age=-1)}, "`age` is negative"),
    (
        {"table": TABLE[TABLE["age"] != 71].merge(TABLE.query("age == 71 and sex == 'f'"), how="outer")},
        "age 71, year 2011, sex m",
    ),
    ({"table": TABLE.assign(mx=TABLE["mx"] * 1e5)}, "say so with `per`"),
    ({"table": TABLE.assign(age="all")}, "but has `all`"),
    ({"table": TABLE[:0]}, "no rows"),
    ({"by": ()}, "is repeated"),
    ({"hazard": None}, "with one of `hazard`"),
    ({"hazard": "qx"}, "The life table: The data have no column `qx`"),
    ({"hazard": None, "survival_probability": "mx"}, "Is it the `death_probability`?"),
    ({"time_unit": "day"}, "Did you mean `days`?"),
]


@pytest.mark.parametrize(("options", "message"), REFUSALS, ids=[case[1] for case in REFUSALS])
def test_refusals(options, message):
    with pytest.raises(js.InputError, match=re.escape(message)):
        look_up(**options)
