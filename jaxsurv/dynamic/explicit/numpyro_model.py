"""The explicit model as NumPyro sample statements, non-centred."""

from typing import Any

import jax.numpy as jnp
import numpyro
from numpyro import distributions as dist

from jaxsurv.blocks.correlation import correlation_log_density
from jaxsurv.blocks.hyperparameters import distribution
from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.explicit.joint import Joint
from jaxsurv.dynamic.explicit.state import State
from jaxsurv.dynamic.explicit.unconstrained import noise_sizes, non_centred


def sample_state(definition: Definition, joint: Joint) -> State:
    """A sample site for each prior. One on a parameter that the fit reports takes that parameter's name."""
    (baseline, prior), *effects = definition.priors.first.items()
    strata = [len(definition.baseline_names)] if definition.study.stratum else []
    stated = [numpyro.sample(f"{baseline}.first", distribution(prior).expand(strata).to_event())]
    stated += [
        numpyro.sample(name if name in definition.constant_names else f"{name}.first", distribution(prior))
        for name, prior in effects
    ]
    first = jnp.linalg.solve(joint.first.matrix, jnp.hstack(stated))
    log_hypers = jnp.array(
        [jnp.log(numpyro.sample(h.stated_on, distribution(h.prior))) / h.power for h in joint.hyperpriors]
    )
    noise = [
        numpyro.sample(f"{name}.standard", dist.Normal().expand([size]).to_event(1)) if size else None
        for name, size in zip(["walk", *(term.name for term in joint.terms)], noise_sizes(joint), strict=True)
    ]
    return non_centred(joint, first, log_hypers, _sample_root(definition, joint, log_hypers), noise)


def _sample_root(definition: Definition, joint: Joint, log_hypers: Any) -> Any:
    prior, evolution = joint.correlation, definition.priors.evolution
    if prior is None or evolution is None:
        return None
    if not joint.wishart:
        return numpyro.sample("walk.root", dist.LKJCholesky(prior.walks, *evolution.arguments))
    # LKJ(1) is flat, and the factor is what the inverse Wishart adds to its variances' margins.
    root = numpyro.sample("walk.root", dist.LKJCholesky(prior.walks, 1.0))
    numpyro.factor("walk.covariance", correlation_log_density(root, joint.by_path(log_hypers), prior))
    return root


def record(definition: Definition, joint: Joint, parameters: dict[str, Any]) -> None:
    """A deterministic site for each of `parameters` that is not a sample site."""
    sampled = {*definition.constant_names, *(hyper.stated_on for hyper in joint.hyperpriors)}
    for name, value in parameters.items():
        if name not in sampled:
            numpyro.deterministic(name, value)
