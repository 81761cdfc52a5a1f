"""What each result costs, from a fit on disk and with a cold cache: python -m benchmarks.results"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jaxsurv as js
from benchmarks.harness import Row, fit_row, in_fresh_process, publish

FORMULA = "Surv(time, cens) ~ tv(age) + sex + tv(wbc) + tv(tpi) + frailty() + gp(xcoord, ycoord)"
PATIENTS = {"age": [40, 70], "sex": 1, "wbc": 20, "tpi": 0, "xcoord": 0.3, "ycoord": 0.4}
YEARS = [365, 730, 1095, 1460, 1825]
CALLS = {
    "summary": lambda fit, _: fit.summary(),
    "effect": lambda fit, _: fit.effect("age"),
    "variation": lambda fit, _: fit.variation(),
    "survival": lambda fit, _: fit.survival(PATIENTS),
    "survival, all subjects": lambda fit, _: fit.survival(fit.data),
    "hazard": lambda fit, _: fit.hazard(PATIENTS),
    "cumulative_hazard": lambda fit, _: fit.cumulative_hazard(PATIENTS),
    "rmst": lambda fit, _: fit.rmst(PATIENTS, YEARS),
    "quantile": lambda fit, _: fit.quantile(PATIENTS, [0.25, 0.5, 0.75]),
    "hazard_ratio": lambda fit, _: fit.hazard_ratio(PATIENTS, {"sex": 0}),
    "field": lambda fit, _: fit.field(),
    "field_draws": lambda fit, _: fit.field_draws(),
    "field, exported": lambda fit, folder: fit.export(fit.field(), folder / "field.geojson"),
    "standardize, contrast": lambda fit, _: fit.standardize(YEARS, contrast={"sex": [0, 1]}),
    "standardize, survival map": lambda fit, _: fit.standardize(365, by="place"),
    "standardize, rmst map": lambda fit, _: fit.standardize(1825, by="place", quantity="rmst"),
    "frailty": lambda fit, _: fit.frailty(),
    "dic": lambda fit, _: fit.dic(),
    "waic": lambda fit, _: fit.waic(),
    "loo": lambda fit, _: fit.loo(),
    "compare": lambda fit, _: js.compare({"one": fit, "again": replace(fit)}),
    "predictive_check": lambda fit, _: fit.predictive_check(),
    "residuals": lambda fit, _: fit.residuals(),
    "residual_hazard": lambda fit, _: fit.residual_hazard(),
    "prior_check": lambda fit, _: fit.prior_check(),
    "report": lambda fit, folder: fit.report(folder / "report.html"),
}
LARGE = {"curves": 100_000, "field": 40_000, "standardised map": 40_000, "loo": 100_000}


def fitted(path: str) -> Row:
    data, start = js.datasets.leukemia(), time.perf_counter()
    fit = js.Model(FORMULA, data).fit(seed=1, progress=False)
    row = fit_row(fit, time.perf_counter() - start)
    fit.save(path)
    return {"s": row["fit s"], "converged": row["converged"]}


def _timed(function: Any, *arguments: Any, **options: Any) -> Row:
    start = time.perf_counter()
    function(*arguments, **options)
    return {"s": time.perf_counter() - start}


def call(path: str, name: str) -> Row:
    """The first call after loading, so the import of JAX and compilation count."""
    with tempfile.TemporaryDirectory() as folder:
        return _timed(CALLS[name], js.load(path), Path(folder))


def large(path: str, name: str, size: int) -> Row:
    """No two rows are equal. LOO has leukaemia's draws and sites, with as many subjects as `size`."""
    fit, random = js.load(path), np.random.default_rng(0)
    if name in ("field", "standardised map"):
        axis = np.linspace(0, 1, round(size**0.5))
        places = pd.DataFrame({"xcoord": axis.repeat(len(axis)), "ycoord": np.tile(axis, len(axis))})
        row = _timed(fit.field, places) if name == "field" else _timed(fit.standardize, 365, by=places)
    else:
        rows = fit.data.iloc[np.arange(size) % len(fit.data)].reset_index(drop=True)
        rows["age"] += random.uniform(-0.5, 0.5, size)
        if name == "curves":
            rows[["xcoord", "ycoord"]] += random.normal(0, 0.01, (size, 2))
            row = _timed(fit.survival, rows, YEARS)
        else:
            row = _timed(
                replace(fit, definition=js.Model(FORMULA, rows, intervals=fit.definition.cuts).definition).loo
            )
    return row | {"ms a row": 1000 * row["s"] / size}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fit", help="a saved fit of FORMULA, in place of a new one")
    parser.add_argument("--only", nargs="*", choices=[*CALLS, *LARGE], help="these calls alone")
    parser.add_argument("--scale", type=float, default=1, help="of the large cases; 0 skips them")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(options.fit or Path(folder, "fit.nc")).resolve())
        rows = {} if options.fit else {"the fit": in_fresh_process(fitted, path=path)}
        for name in (name for name in CALLS if not options.only or name in options.only):
            rows[name] = in_fresh_process(call, path=path, name=name)
            if not options.fit:
                rows[name]["of the fit"] = rows[name]["s"] / rows["the fit"]["s"]
        for name in (name for name in LARGE if options.scale and (not options.only or name in options.only)):
            for size in (round(LARGE[name] * options.scale * share) for share in (0.25, 1)):
                rows[f"{name}, {size:,}"] = in_fresh_process(large, path=path, name=name, size=size)
    publish("results", rows)


if __name__ == "__main__":
    main()
