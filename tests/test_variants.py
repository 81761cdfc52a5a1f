"""A config's variants, compared by DIC in one command."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import jaxsurv as js
from jaxsurv.cli import job
from jaxsurv.cli.variants import variant_configs, with_differences

CONFIG = """
data = "data.csv"
formula = "Surv(time, status) ~ dose"
intervals = 1
[priors]
dose = "normal(0, 3)"
[variants]
null = "Surv(time, status) ~ 1"
"with dose" = "Surv(time, status) ~ dose"
[fit]
seed = 1
ess = 2000
"""


def write_config(folder, text=CONFIG):
    js.simulate(300, effects={"dose": 0.5}, intervals=1, seed=1).data.to_csv(folder / "data.csv", index=False)
    (folder / "trial.toml").write_text(text)
    return folder / "trial.toml"


def test_one_command_prints_and_writes_the_table(tmp_path):
    command = [
        sys.executable,
        "-m",
        "jaxsurv",
        "batch",
        write_config(tmp_path),
        "--out",
        tmp_path / "out",
        "--no-report",
    ]
    printed = subprocess.check_output(command, text=True)
    table = pd.read_csv(tmp_path / "out" / "status.csv", index_col="fit")
    assert list(table.index) == ["trial: null", "trial: with dose"]
    assert list(table["p_dic"]) == pytest.approx([1, 2], abs=0.2)  # flat priors leave every parameter free
    assert list(table["delta_dic"]) == pytest.approx([table["dic"].iloc[0] - table["dic"].iloc[1], 0])
    assert table["delta_dic"].iloc[0] > 20
    assert f"{table['dic'].iloc[0]:.1f}" in printed
    assert "marginal" in printed
    assert js.load(Path(table["folder"].iloc[1]) / "fit.nc").priors["dose"] == "normal(0, 3)"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('dose = "normal', 'dos = "normal', "no variant has. Did you mean `dose`"),
        ("~ 1", "~ age", "variant `null`.*`age`"),
        ("status) ~ 1", "status == 0) ~ 1", "another outcome"),
    ],
)
def test_bad_variants_are_refused_before_any_fit(tmp_path, old, new, message):
    path = write_config(tmp_path, CONFIG.replace(old, new))
    with pytest.raises(js.InputError, match=message):
        variant_configs(path, job.read_config(path, {}, {}))


def test_only_variants_of_the_same_rows_are_compared():
    rows = [
        {"fit": "a", "dic": 5.0},
        {"fit": "b", "dic": 3.0},
        {"fit": "c", "dic": 9.0},
        {"fit": "d"},
        {"fit": "e"},
    ]
    table = with_differences(rows, ["one", "one", "two", "two", None], ["fit", "status"])
    assert list(table["delta_dic"].fillna(-1)) == [2, 0, 0, -1, -1]
    assert list(with_differences(rows[3:], [None, None], ["fit", "status"])) == ["fit", "status"]


def test_the_leukaemia_config_has_the_eight_variants():
    path = Path(__file__).parents[1] / "configs" / "leukemia_variants.toml"
    formulas = [config.formula for config in variant_configs(path, job.read_config(path, {}, {})).values()]
    assert len({tuple(term in formula for term in ("tv(", "frailty(", "gp(")) for formula in formulas}) == 8
