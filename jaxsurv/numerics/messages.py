"""What the data say about each place of a Vecchia field, given its parents.

Once the places after it are integrated out, a place's log likelihood is close to a message,
-information (w - leaning . w[parents])^2 / 2 plus a linear term. Its posterior given its parents is its
prior times that message, so the posterior has a sparse factor with the prior's own pattern.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from jaxsurv.numerics.vecchia import sparse_rows

_PROBES = 16
_NEGLIGIBLE = 1e-4  # an entry of a curvature matrix, over the geometric mean of its two diagonal entries
_LEAST_INFORMATION = 1e-9
# Of the prior's precision. A faint message can lean wildly, and may not be faint under another prior.
_DAMPING = 0.005


@dataclass(frozen=True)
class Conditionals:
    """A field's prior at one sd and range."""

    parents: np.ndarray  # (place, parent)
    ends: np.ndarray  # (stage,)
    weights: np.ndarray  # (place, parent)
    sd: np.ndarray  # (place,)

    def fine_to_coarse(self) -> list[slice]:
        return [
            slice(start, end) for start, end in zip(np.r_[0, self.ends][-2::-1], self.ends[::-1], strict=True)
        ]

    def posterior(
        self, stage: slice, information: np.ndarray, leaning: np.ndarray
    ) -> tuple[sparse.csr_array, sparse.csr_array]:
        """A stage's posterior weights on earlier places, and their departures from the prior's, in sds."""
        parents, weights, sd = self.parents[stage], self.weights[stage], self.sd[stage, None]
        strength = information[:, None] * sd**2
        departure = strength / (1 + strength) * (leaning - weights)
        return (
            sparse_rows(parents, weights + departure, stage.start),
            sparse_rows(parents, departure / sd, stage.start),
        )


def eliminate(prior: Conditionals, curvature: sparse.sparray) -> tuple[np.ndarray, np.ndarray]:
    """Each place's information and leaning, from the curvature of the log likelihood.

    A stage at a time, places are replaced by their posterior regressions. Unlike an incomplete Cholesky
    factorisation, this keeps the curvature positive, and so holds up under smooth kernels.
    """
    information, leaning = np.zeros(len(prior.sd)), np.zeros_like(prior.weights)
    left = sparse.csr_array(curvature, dtype=float)
    for stage in prior.fine_to_coarse():
        start, parents, rows = stage.start, prior.parents[stage], left[stage]
        information[stage] = rows.diagonal(start).clip(0) + _LEAST_INFORMATION
        if not start:
            break
        present = min(start, parents.shape[1])
        crosses = rows[np.arange(len(parents)).repeat(present), parents[:, :present].ravel()]
        damped = information[stage] + _DAMPING / prior.sd[stage] ** 2
        leaning[stage, :present] = -crosses.reshape(-1, present) / damped[:, None]
        weights, departure = prior.posterior(stage, information[stage], leaning[stage])
        passed = rows[:, :start] + rows[:, start:] @ weights / 2
        half = sparse.vstack([weights, departure / 2]).T.tocsr() @ sparse.vstack([passed, departure])
        left = left[:start, :start]
        half = _pruned(half, np.sqrt(np.abs(left.diagonal() + 2 * half.diagonal())))
        left = left + (half + half.T)
    return information, leaning


def _pruned(matrix: sparse.csr_array, scale: np.ndarray) -> sparse.csr_array:
    least = _NEGLIGIBLE * scale.repeat(np.diff(matrix.indptr)) * scale[matrix.indices]
    matrix.data[np.abs(matrix.data) < least] = 0
    matrix.eliminate_zeros()
    return matrix


class Messages:
    """The messages under one prior, and how they change under others.

    Elimination is too slow to repeat for each. The change is measured on random scores instead, whose
    variance at a place is its information. The same scores serve every prior, so most of their noise cancels.
    """

    def __init__(self, prior: Conditionals, curvature: sparse.sparray) -> None:
        self.information, self.leaning = eliminate(prior, curvature)
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (2, len(prior.sd), _PROBES))
        # The square root of the curvature, to first order in its correlations.
        scale = np.sqrt(curvature.diagonal().clip(0) + _LEAST_INFORMATION)[:, None]
        self._scores, self._noise = (scale * signs[0] + curvature @ (signs[0] / scale)) / 2, signs[1]
        self._gain = self.information / self._variances(prior, None).sum(1)

    def under(self, prior: Conditionals) -> tuple[np.ndarray, np.ndarray]:
        """Each place's information, and the share of it that is inversely proportional to the variance.

        That share comes from later places that the data hold in position, which restrain their parents.
        """
        variances = self._variances(prior, self._gain)
        return self._gain * variances.sum(1), variances[:, 1] / variances.sum(1)

    def _variances(self, prior: Conditionals, gain: np.ndarray | None) -> np.ndarray:
        """(place, 2): of the scores that stem from the likelihood, and from the later places' priors."""
        scores, variances = (
            np.hstack([self._scores, np.zeros_like(self._noise)]),
            np.empty((len(prior.sd), 2)),
        )
        for stage in prior.fine_to_coarse():
            variances[stage] = np.mean(scores[stage].reshape(-1, 2, _PROBES) ** 2, axis=2)
            if not stage.start:
                break
            information = self.information[stage] if gain is None else gain[stage] * variances[stage].sum(1)
            weights, departure = prior.posterior(stage, information, self.leaning[stage])
            scores[: stage.start] += weights.T @ scores[stage]
            scores[: stage.start, _PROBES:] += departure.T @ self._noise[stage]
        return variances
