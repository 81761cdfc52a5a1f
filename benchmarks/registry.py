"""Large fits, with the recovery of their true parameters: python -m benchmarks.registry"""

import argparse
import time

import numpy as np

import jaxsurv as js
from benchmarks import problems
from benchmarks.harness import Row, fit_row, in_fresh_process, publish

# The exact field's posterior means and sds for the London problem, from a long run on all 5,992 sites.
LONDON = {"gp.sd": (1.1491, 0.064575), "gp.range": (1.4515, 0.17857), "frailty.sd": (1.0595, 0.057584)}


def _timed_fit(problem: dict, seed: int) -> tuple[js.Fit, Row]:
    start = time.perf_counter()
    fit = js.Model(**problem).fit(seed=seed)
    row = fit_row(fit, time.perf_counter() - start)
    places, method = len(fit.draws.latents["gp"].places), fit.draws.latents["gp"].method
    return fit, row | {"places": places, "method": method} | _estimated_memory(
        fit, method.get("knots", places)
    )


def _estimated_memory(fit: js.Fit, places: int) -> Row:
    """What the engine expects, to set beside the peaks in "host GB" and "device GB"."""
    from jaxsurv.dynamic.needs import needs
    from jaxsurv.inference.device import Plan

    plan, need = Plan.choose(needs(fit.definition)), needs(fit.definition, places)
    device, host = plan.bytes_used(need) / 1e9, need.on_host(*fit.draws.shape) / 1e9
    if plan.on_cpu:
        return {"estimated host GB": host + device}
    return {"estimated host GB": host, "estimated device GB": device}


def registry(n: int, seed: int, cpu: bool = False) -> Row:
    if cpu:
        import jax

        jax.config.update("jax_platforms", "cpu")
    problem, truth = problems.registry(n, seed)
    fit, row = _timed_fit(problem, seed)
    table, covered = fit.summary(), []
    for name in fit.definition.path_names:
        path = fit.effect(name)
        # The fitted baseline is at the covariates' means, which are not exactly zero.
        at_means = sum(problem["data"][z].mean() * truth[z] for z in fit.definition.path_names[1:])
        true = truth[name] + (at_means if name == "baseline" else 0)
        covered += list((path["lower"] <= true) & (true <= path["upper"]))
    hypers = [name for name in table.index if name in truth]
    errors = {name: (table["mean"][name] - truth[name]) / table["sd"][name] for name in hypers}
    posterior = {"mean": table["mean"].tolist(), "sd": table["sd"].tolist()}
    recovery = {
        "paths covered": np.mean(covered),
        "worst hyper z": max(errors.values(), key=abs),
        "z": errors,
    }
    return row | recovery | posterior


def short_range(n: int) -> Row:
    """A range of a 200th of the region's side, which a few thousand knots cannot resolve."""
    simulation = js.simulate(n, effects={"z": 0.3}, gp_sd=0.7, gp_range=0.005, seed=1)
    problem = {"formula": simulation.formula, "data": simulation.data, "intervals": 4}
    fit, row = _timed_fit(problem | {"priors": {"gp.range": "loguniform(0.002, 0.1)"}}, seed=1)
    table = fit.summary().loc[["z", "gp.sd", "gp.range"]]
    errors = {
        name: (mean - simulation.truth[name]) / sd for name, (mean, sd) in table[["mean", "sd"]].iterrows()
    }
    return row | {"worst hyper z": max(errors.values(), key=abs), "z": errors}


def london(path: str) -> Row:
    fit, row = _timed_fit(problems.london(path), seed=1)
    means = fit.summary()["mean"]
    errors = {name: (means[name] - mean) / sd for name, (mean, sd) in LONDON.items()}
    return row | {"worst hyper z": max(errors.values(), key=abs), "z": errors}


def gradient(n: int, knots: int, chains: int) -> Row:
    """The time of one step of the sampler, which is one gradient for every chain."""
    import jax

    from jaxsurv.dynamic.needs import needs
    from jaxsurv.dynamic.resolution import resolve
    from jaxsurv.inference.device import Plan
    from jaxsurv.inference.integrator import Splitting
    from jaxsurv.inference.kernel import Kernel
    from jaxsurv.progress import Stages

    definition = js.Model(**problems.registry(n)[0]).definition
    with jax.enable_x64(True):
        plan = Plan.choose(needs(definition), chains)
        mode = resolve(definition, plan, Stages(), knots=knots).mode
        kernel, frame, times = Kernel(mode.posterior, plan), plan.shared(mode.frame), []
        state = kernel.start(np.zeros((chains, len(mode.frame.shift))), frame)
        for _ in range(7):
            start = time.perf_counter()
            keys, sizes = np.zeros((chains, 2), np.uint32), np.full(chains, 0.1)
            jax.block_until_ready(kernel.transition(keys, state, sizes, Splitting.even(10), frame))
            times.append(time.perf_counter() - start)
    return {"chains": chains, "places": knots, "gradient ms": 100 * np.median(times)}


def basis_nuts(n: int, cap: float) -> Row:
    from benchmarks import numpyro_baseline

    return numpyro_baseline.run(problems.registry(n)[0], exact=False, cap=cap)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n", type=float, nargs="*", default=[1e4, 1e5], help="on a GPU, 1e5 1e6 1e7")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1], help="each has its own towns")
    parser.add_argument("--gradient", type=float, default=1e5, help="n for timing one gradient; 0 skips it")
    parser.add_argument("--cap", type=float, default=120, help="seconds for NUTS at the first n; 0 skips it")
    parser.add_argument("--short", type=float, default=0, help="n for a short range in a wide region")
    parser.add_argument("--london", help="the path of the London fires as a CSV file")
    parser.add_argument(
        "--against-cpu", action="store_true", help="also fit the first n on the CPU, and compare"
    )
    options, rows = parser.parse_args(), {}
    cases = [{"n": int(n), "seed": seed} for n in options.n for seed in options.seeds]
    for case in cases:
        rows[f"n = {case['n']:,}, seed {case['seed']}"] = in_fresh_process(registry, **case)
    if options.against_cpu:
        first, on_cpu = next(iter(rows.values())), in_fresh_process(registry, **cases[0], cpu=True)
        gap = np.abs(np.subtract(first["mean"], on_cpu["mean"])) / on_cpu["sd"]
        rows["the first, on the CPU"] = on_cpu | {"largest gap in sds": gap.max()}
    if n := int(options.short):
        rows[f"short range, n = {n:,}"] = in_fresh_process(short_range, n=n)
    if options.london:
        rows["London"] = in_fresh_process(london, path=options.london)
    if n := int(options.gradient):
        rows[f"one gradient, n = {n:,}"] = in_fresh_process(gradient, n=n, knots=2000, chains=16)
    if options.cap and cases:
        n, cap = cases[0]["n"], options.cap
        rows[f"NumPyro NUTS with HSGP, n = {n:,}"] = in_fresh_process(
            basis_nuts, timeout=cap + 5, n=n, cap=cap
        )
    publish("registry", rows)


if __name__ == "__main__":
    main()
