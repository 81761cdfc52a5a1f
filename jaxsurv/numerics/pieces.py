"""Work on a long array, a bounded piece at a time."""

import numpy as np


def pieces(values: np.ndarray, size: int) -> list[np.ndarray]:
    """Consecutive views of `size` rows, or of one if that is 0. The last may be shorter."""
    step = max(1, size)
    return np.split(values, range(step, len(values), step))
