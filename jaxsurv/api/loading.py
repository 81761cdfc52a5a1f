"""Opening saved fits."""

import os
from typing import Any

from jaxsurv.beta_process.definition import BetaDefinition
from jaxsurv.dynamic.definition import Definition
from jaxsurv.results import store
from jaxsurv.results.beta_process import BetaProcessFit
from jaxsurv.results.dynamic import DynamicFit
from jaxsurv.results.fit import Fit

_FITS: dict[Any, type[Fit]] = {Definition: DynamicFit, BetaDefinition: BetaProcessFit}


def load(path: str | os.PathLike[str]) -> Fit:
    """Open a fit that `Fit.save` wrote."""
    definition, draws = store.read(path, {kind.family: kind.from_dict for kind in _FITS})
    return _FITS[type(definition)](definition, draws)
