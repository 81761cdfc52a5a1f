"""Real studies of each design, against other software: python -m benchmarks.real_data FOLDER

FOLDER holds heart.csv and kidney.csv (R's survival), channing.csv (KMsurv), leukemia.csv (spBayesSurv) with
graphs/leukemia_districts_edges.csv, scbi_trees.csv (SCBI ForestGEO) and london_fire_2009.csv (spatsurv).
"""

import argparse
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize

import jaxsurv as js
from benchmarks.harness import Row, fit_row, in_fresh_process, publish

# Coefficients and standard errors from R's `survival::coxph`, with Efron's ties.
COX = {
    "heart": {
        "age": (0.027166641, 0.013714115),
        "year": (-0.14634635, 0.070467980),
        "surgery": (-0.63720989, 0.36722600),
        "transplant": (-0.010250772, 0.31375480),
    },
    "channing": {"male": (0.31625777, 0.17313371)},
    "kidney": {"age": (0.0047129582, 0.012477367), "sex": (-1.4108224, 0.44518077)},  # a Gaussian frailty
}
MALE_WITHOUT_ENTRY = 0.20
# BayesX's posterior means and sds for leukaemia with ICAR districts, and its ESS per CPU second.
BAYESX = {"age": (0.0314, 0.0022), "district.variance": (0.090, 0.059)}
BAYESX_SPEED = 35
LEUKEMIA = ["age", "sex", "wbc", "tpi"]
UNITS = {"months": 365.25 / 12, "years": 365.25}
AGE_ERROR_IF_EXACT = {"months": 1.0, "years": 5.9}  # standard errors, if rounded times are taken as exact
PRECISE = 4000  # an ESS at which a mean's Monte Carlo error is under 0.02 sd


def _fit(formula: str, data: Any, ess: float = 400, **options: Any) -> tuple[js.Fit, Row]:
    start = time.perf_counter()
    fit = js.Model(formula, data, **options).fit(seed=1, ess=ess, progress=False)
    row = fit_row(fit, time.perf_counter() - start)
    return fit, row | {"passed": fit.converged, "means": fit.summary()["mean"].to_dict()}


def _judged(row: Row, reference: dict[str, tuple[float, float]], allowed: float) -> Row:
    """With the means' errors, in the reference's standard errors."""
    errors = {name: (row["means"][name] - value) / error for name, (value, error) in reference.items()}
    worst = max(errors, key=lambda name: abs(errors[name]))
    passed = bool(row["passed"] and abs(errors[worst]) <= allowed)
    return row | {
        "passed": passed,
        "worst": errors[worst],
        "for": worst,
        "allowed": allowed,
        "errors": errors,
    }


def heart_of(data: Any) -> Row:
    formula = f"Surv(start, stop, event) ~ {' + '.join(COX['heart'])}"
    return _judged(_fit(formula, data, PRECISE, id="id")[1], COX["heart"], 0.35)


def heart(folder: str) -> Row:
    return heart_of(Path(folder, "heart.csv"))


def _residents(folder: str) -> pd.DataFrame:
    return pd.read_csv(Path(folder, "channing.csv")).assign(male=lambda table: table["gender"] == 1)


def channing(folder: str) -> Row:
    row = _fit("Surv(ageentry, age, death) ~ male", _residents(folder), PRECISE)[1]
    return _judged(row, COX["channing"], 0.35)


def channing_without_entry(folder: str) -> Row:
    row = _fit("Surv(age, death) ~ male", _residents(folder), PRECISE)[1]
    return _judged(row, {"male": (MALE_WITHOUT_ENTRY, COX["channing"]["male"][1])}, 0.35)


def kidney(folder: str) -> Row:
    row = _fit("Surv(time, status) ~ age + sex + frailty(id)", Path(folder, "kidney.csv"), PRECISE)[1]
    return _judged(row, COX["kidney"], 0.5)


def districts(folder: str) -> Row:
    """The speed counts the whole process, as BayesX's does."""
    from jaxsurv.inference.diagnostics import diagnose

    fit, row = _fit(
        f"Surv(time, cens) ~ {' + '.join(LEUKEMIA)} + icar(district, scale=False)",
        Path(folder, "leukemia.csv"),
        PRECISE,
        graph=Path(folder, "graphs", "leukemia_districts_edges.csv"),
        priors={"district.variance": "inverse_gamma(0.001, 0.001)"},
    )
    variance = fit.draws.parameters["district.sd"] ** 2
    row["means"]["district.variance"] = variance.mean()
    speed = diagnose(variance[..., None]).ess_bulk[0] / time.process_time()
    return _judged(row, BAYESX, 0.35) | {"variance's ESS/CPU s": speed, "over BayesX's": speed / BAYESX_SPEED}


def _grouped_estimates(data: pd.DataFrame) -> np.ndarray:
    """Maximum likelihood with a free baseline in each unit, of which the censored survive half."""
    x, died, time = data[LEUKEMIA].to_numpy(float), data["cens"].to_numpy() == 1, data["time"].to_numpy()
    standard, (units, unit) = (x - x.mean(0)) / x.std(0), np.unique(time[died], return_inverse=True)
    survived = (time[:, None] > units) + ((time[:, None] == units) & ~died[:, None]) / 2

    def loss(values: np.ndarray) -> float:
        risk, baseline = np.exp(standard @ values[:4]), np.exp(values[4:])
        return risk @ survived @ baseline - np.log(-np.expm1(-baseline[unit] * risk[died])).sum()

    start = np.r_[np.zeros(4), np.full(len(units), -3.0)]
    return optimize.minimize(loss, start, method="L-BFGS-B", tol=1e-12).x[:4] / x.std(0)


def rounded_of(data: pd.DataFrame, unit: str, days: dict[str, tuple[float, float]]) -> Row:
    """The defaults on times rounded up, with each effect's shift from that of `days`.

    The effects of age and white cells are strongest early, so hiding the early deaths' order lowers them
    under any method. Errors are therefore from the grouped data's own maximum likelihood.
    """
    coarse = data.assign(time=np.ceil(data["time"] / UNITS[unit]))
    row = _fit(f"Surv(time, cens) ~ {' + '.join(LEUKEMIA)}", coarse, PRECISE)[1]
    shifts = {name: (row["means"][name] - value) / error for name, (value, error) in days.items()}
    row["passed"] &= abs(shifts["age"]) < AGE_ERROR_IF_EXACT[unit] / 3
    pairs = zip(LEUKEMIA, _grouped_estimates(coarse), strict=True)
    row = _judged(row, {name: (value, days[name][1]) for name, value in pairs}, 0.35)
    return row | {"age's shift": shifts["age"], "shifts": shifts}


def _rounded(folder: str, unit: str) -> Row:
    data = pd.read_csv(Path(folder, "leukemia.csv"))
    days = _fit(f"Surv(time, cens) ~ {' + '.join(LEUKEMIA)}", data, PRECISE)[0].summary()
    return rounded_of(data, unit, {name: (days["mean"][name], days["sd"][name]) for name in LEUKEMIA})


def months(folder: str) -> Row:
    return _rounded(folder, "months")


def years(folder: str) -> Row:
    return _rounded(folder, "years")


def trees(folder: str) -> Row:
    return _fit("Interval(left, right) ~ log(dbh_mm) + gp(x, y)", Path(folder, "scbi_trees.csv"))[1]


def london(folder: str) -> Row:
    hour = "sin(0.2618 * timenumeric) + cos(0.2618 * timenumeric)"
    formula = f"Surv(S_time, S_status) ~ {hour} + frailty(WardCode) + gp(x, y)"
    return _fit(formula, Path(folder, "london_fire_2009.csv"))[1]


CHECKS = {
    check.__name__: check
    for check in (heart, channing, channing_without_entry, kidney, districts, months, years, trees, london)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=list(CHECKS), default=list(CHECKS))
    options = parser.parse_args()
    rows = {
        name: in_fresh_process(CHECKS[name], folder=str(options.folder.resolve())) for name in options.only
    }
    publish("real_data", rows)
    sys.exit(not all(row["passed"] for row in rows.values()))


if __name__ == "__main__":
    main()
