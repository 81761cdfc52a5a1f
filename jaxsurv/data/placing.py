"""Where a study's follow-up is cut, so that the data say something about every interval."""

from collections.abc import Sequence

import numpy as np

from jaxsurv.data.grid import make_cuts
from jaxsurv.data.study import Study


def place_cuts(study: Study, intervals: int | Sequence[float]) -> np.ndarray:
    return make_cuts(study.time, study.event, intervals, study.weight)
