"""The beta-process model against its Gibbs sampler, and as n grows: python -m benchmarks.beta_process"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd

import jaxsurv as js
from benchmarks.harness import Row, fit_row, in_fresh_process, publish

COVARIATES = 10
# One coefficient is tabulated, and by default gets more chains than Gibbs; several are not.
MELANOMA = {"thickness": ("thickness", (None, 4)), "4 covariates": ("thickness + ulcer + sex + age", (None,))}
SIZES = (10_000, 100_000, 1_000_000)
TIES = {"no ties": 0, "100 times": 100}


def _timed(formula: str, data: pd.DataFrame, **options: object) -> Row:
    start = time.perf_counter()
    fit = js.BetaProcessModel(formula, data).fit(seed=1, progress=False, **options)
    row, steps = fit_row(fit, time.perf_counter() - start), fit.draws.statistics.get("n_steps")
    return (
        row
        if steps is None
        else row | {"ms a gradient": 1e3 * fit.sampling.seconds["sampling"] / steps.sum()}
    )


def melanoma(terms: str, **options: object) -> Row:
    return _timed(f"Surv(time, status) ~ {terms}", js.datasets.melanoma(), **options)


def simulated(n: int, levels: int, **options: object) -> Row:
    """A logistic risk with uniform censoring. With `levels`, times are rounded up to that many values."""
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(n, COVARIATES))).add_prefix("x")
    life = random.exponential(size=n) * (1 + np.exp(-data.sum(axis=1) / np.sqrt(COVARIATES)))
    follow_up = random.uniform(0, 6, n)
    stop = np.minimum(life, follow_up)
    formula = f"Surv(time, status) ~ {' + '.join(data)}"
    data = data.assign(time=np.ceil(stop * levels / 6) if levels else stop, status=life < follow_up)
    with warnings.catch_warnings(action="ignore", category=js.ConvergenceWarning):  # the row says so
        return _timed(formula, data, **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--million", action="store_true", help="only n = 1e6 to convergence, as suits a GPU")
    if parser.parse_args().million:
        rows = {
            name: in_fresh_process(simulated, n=SIZES[-1], levels=levels) for name, levels in TIES.items()
        }
        return publish("beta_process_million", rows)
    rows = {}
    for name, (terms, chain_counts) in MELANOMA.items():
        gibbs = rows[f"{name}, Gibbs"] = in_fresh_process(melanoma, terms=terms, sampler="gibbs", draws=1000)
        for chains in chain_counts:
            hmc = in_fresh_process(melanoma, terms=terms, chains=chains, draws=1000)
            rows[f"{name}, HMC, {hmc['chains']} chains"] = hmc | {
                "ESS/s over Gibbs": hmc["ESS/s"] / gibbs["ESS/s"]
            }
    for name, levels in TIES.items():
        for n in SIZES:  # the same short run at every size
            rows[f"{name}, n = {n:,}"] = in_fresh_process(simulated, n=n, levels=levels, chains=1, draws=50)
    publish("beta_process", rows)


if __name__ == "__main__":
    main()
