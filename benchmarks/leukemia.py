"""Time to a converged posterior on the leukaemia data: python -m benchmarks.leukemia"""

import argparse
import signal
import time
import warnings

import jaxsurv as js
from benchmarks import problems
from benchmarks.harness import Row, fit_row, in_fresh_process, publish


def engine(**options: int) -> Row:
    problem = problems.leukemia()
    start = time.perf_counter()
    fit = js.Model(**problem).fit(progress=False, **options)
    return fit_row(fit, time.perf_counter() - start)


def nuts(cap: float) -> Row:
    from benchmarks import numpyro_baseline

    return numpyro_baseline.run(problems.leukemia(), exact=True, cap=cap)


def gibbs(cap: float) -> Row:
    """The paper's block sampler, interrupted after `cap` seconds. It need not have converged."""
    problem = problems.leukemia()
    warnings.simplefilter("ignore", js.ConvergenceWarning)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, cap)
    start = time.perf_counter()
    try:
        fit = js.Model(**problem).fit(sampler="gibbs", seed=1, draws=100_000, progress=False)
    except KeyboardInterrupt:  # it was still warming up
        return {"converged": False, "fit s": time.perf_counter() - start}
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return fit_row(fit, time.perf_counter() - start) | {"acceptance": fit.acceptance().to_dict()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="how many runs of the engine")
    parser.add_argument("--cap", type=float, default=120, help="seconds for each slow sampler; 0 skips them")
    parser.add_argument("--many", type=int, default=0, help="chains for a run of throughput; on a GPU, 1024")
    options = parser.parse_args()
    rows = {
        f"jaxsurv, seed {seed}": in_fresh_process(engine, seed=seed) for seed in range(1, options.seeds + 1)
    }
    if options.many:
        rows["jaxsurv, many chains"] = in_fresh_process(engine, seed=1, chains=options.many, draws=200)
    if options.cap:
        rows["NumPyro NUTS"] = in_fresh_process(nuts, timeout=options.cap + 5, cap=options.cap)
        rows["the paper's sampler"] = in_fresh_process(gibbs, timeout=options.cap + 30, cap=options.cap)
    publish("leukemia", rows)


if __name__ == "__main__":
    main()
