"""What a careful user would write by hand: the same model in NumPyro, non-centred, sampled by NUTS."""

import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.hsgp.approximation import hsgp_matern
from numpyro.infer import NUTS, init_to_median
from scipy.spatial.distance import cdist

import jaxsurv as js
from benchmarks.harness import Row, announce
from jaxsurv.inference.diagnostics import diagnose

CHAINS, WARM_UP = 4, 300
BASIS_FUNCTIONS = 32  # along each axis
_REPORTED = ("paths", "walk_sd", "frailty_sd", "field_sd", "range")


def exact_field(sd: Any, length: Any, distance: Any) -> Any:
    root = jnp.linalg.cholesky(jnp.exp(-distance / length) + 1e-6 * jnp.eye(len(distance)))
    return sd * root @ numpyro.sample("field", dist.Normal().expand([len(distance)]))


def basis_field(sd: Any, length: Any, places: Any) -> Any:
    return hsgp_matern(places, nu=0.5, alpha=sd**2, length=length, ell=0.75, m=BASIS_FUNCTIONS)


def model(field: Any, geometry: Any, x: Any, event: Any, interval: Any, exposure: Any, ticks: Any) -> None:
    rows, columns = x.shape
    first = numpyro.sample("first", dist.Normal(0, 5).expand([columns, 1]))
    walk_sd = numpyro.sample("walk_sd", dist.Exponential(1).expand([columns, 1]))
    steps = numpyro.sample("steps", dist.Normal().expand([columns, len(ticks)]))
    beta = numpyro.deterministic("paths", jnp.cumsum(jnp.hstack([first, walk_sd * ticks**0.5 * steps]), 1))
    frailty_sd, field_sd = (numpyro.sample(name, dist.Exponential(2)) for name in ("frailty_sd", "field_sd"))
    frailty = frailty_sd * numpyro.sample("frailty", dist.Normal().expand([rows]))
    frailty += field(field_sd, numpyro.sample("range", dist.LogUniform(0.02, 1)), geometry)
    log_hazard = x @ beta + frailty[:, None]
    at_exit = log_hazard[jnp.arange(rows), interval]
    numpyro.factor("likelihood", event @ at_exit - jnp.sum(exposure * jnp.exp(log_hazard)))


def run(problem: dict[str, Any], exact: bool, cap: float) -> Row:
    """Sample until converged, or for `cap` seconds. Warm-up alone may outlast the cap."""
    numpyro.enable_x64()
    start, definition = time.perf_counter(), js.Model(**problem).definition
    study, cuts = definition.study, definition.cuts
    places = study.coordinates
    arrays = (
        cdist(places, places) if exact else places - 0.5,
        np.c_[np.ones(len(study.x)), study.x],
        study.event.astype(float),
        np.searchsorted(cuts, study.time) - 1,
        np.clip(study.time[:, None] - cuts[:-1], 0, np.diff(cuts)),
        np.diff(cuts)[1:],
    )
    arrays = jax.device_put(arrays)
    field = exact_field if exact else basis_field
    kernel = NUTS(lambda *data: model(field, *data), init_strategy=init_to_median, max_tree_depth=(7, 10))
    state = kernel.init(jax.random.split(jax.random.key(0), CHAINS), WARM_UP, None, arrays, {})
    step = jax.jit(lambda state, arrays: kernel.sample(state, arrays, {}))
    constrain = jax.jit(jax.vmap(lambda z, arrays: kernel.postprocess_fn(arrays, {})(z), (0, None)))

    row: Row = {"converged": False, "chains": CHAINS, "iterations": 0}
    draws, sampling_from = [], 0.0
    announce(row)
    while time.perf_counter() - start < cap and not row["converged"]:
        state = jax.block_until_ready(step(state, arrays))
        row |= {"iterations": row["iterations"] + 1, "fit s": time.perf_counter() - start}
        if row["iterations"] <= WARM_UP:
            sampling_from = time.perf_counter()
        else:
            values = constrain(state.z, arrays)
            draws.append(np.hstack([np.reshape(values[name], (CHAINS, -1)) for name in _REPORTED]))
        if draws and len(draws) % 25 == 0:
            bulk, tail, r_hat = diagnose(np.stack(draws, axis=1))
            row |= {
                "ESS": bulk.min(),
                "R-hat": r_hat.max(),
                "ESS/s": bulk.min() / (time.perf_counter() - sampling_from),
            }
            row["converged"] = bool(min(bulk.min(), tail.min()) >= 400 and r_hat.max() <= 1.01)
        announce(row)
    return row
