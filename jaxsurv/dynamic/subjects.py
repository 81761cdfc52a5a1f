"""Each subject's hazard under posterior draws, and its individual frailty Z given them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxsurv.data.grid import interval_of
from jaxsurv.draws import Draws
from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.kept import Kept
from jaxsurv.numerics.frailty_draws import draw_frailty

VALUES_AT_ONCE = 1 << 19  # draws times subjects


class Hazards(NamedTuple):
    """Arrays are (draw, subject), and leave out Z and whatever part of the field the knots omit."""

    events: np.ndarray  # (subject,)
    log_at_exit: np.ndarray
    log_cumulative: np.ndarray
    frailty_variance: np.ndarray  # (draw, 1)
    omitted_variance: np.ndarray

    @property
    def variance(self) -> np.ndarray:
        """Of all that is left out."""
        return self.frailty_variance + self.omitted_variance

    def draw_total(self, random: np.random.Generator) -> np.ndarray:
        """All that is left out, from its conditional posterior."""
        return draw_frailty(self.events, self.log_cumulative, self.variance, random)

    def draw_frailty(self, random: np.random.Generator) -> np.ndarray:
        """Z alone. The data see only its sum with the omitted field, which the prior then splits."""
        total, share = self.draw_total(random), self.frailty_variance / self.variance.clip(1e-300)
        return share * total + np.sqrt(share * self.omitted_variance) * random.normal(size=total.shape)


class Subjects:
    def __init__(self, definition: Definition, draws: Draws) -> None:
        from jaxsurv.dynamic.projection import terms_at_rows  # slow to import, and seldom needed

        self.definition, self.count = definition, len(definition.study.time)
        self.field = terms_at_rows(definition, draws.latents).get("gp")

    def hazards(self, kept: Kept, rows: np.ndarray) -> Iterator[Hazards]:
        """Of `rows`, a few draws at a time."""
        study, cuts, varying = self.definition.study, self.definition.cuts, self.definition.varying
        time, centred = study.time[rows], study.x[rows] - self.definition.scaling.mean
        x, exit_interval = np.vstack([np.ones(len(rows)), centred[:, varying].T]), interval_of(time, cuts)
        matrix = self.field[0][rows] if self.field else None
        step = max(1, VALUES_AT_ONCE // (self.count if self.field else len(rows)))
        for start in range(0, len(kept), step):
            part = kept[start : start + step]
            named, shape = part.parameters, (len(part), len(rows))
            paths = np.stack([named[name] for name in self.definition.path_names], axis=2)
            at_exit, cumulative = np.zeros(shape), np.zeros(shape)
            for interval in range(exit_interval.max() + 1):
                reach = np.flatnonzero(exit_interval >= interval)
                at_exit[:, reach] = log_hazard = paths[:, interval] @ x[:, reach]
                exposure = time[reach].clip(max=cuts[interval + 1]) - cuts[interval]
                cumulative[:, reach] += exposure * np.exp(log_hazard)
            constant = np.reshape([named[name] for name in self.definition.constant_names], (-1, len(part)))
            shift, omitted = constant.T @ centred[:, ~varying].T, np.zeros(shape)
            if self.field:
                shift += (matrix @ part.latents["gp"].T).T  # type: ignore[operator]
                if self.field.leftover is not None:
                    omitted = np.outer(self.field.omitted(named), self.field.leftover[rows])
            variance = named.get("frailty.sd", np.zeros(len(part)))[:, None] ** 2
            with np.errstate(divide="ignore"):
                log_cumulative = np.log(cumulative) + shift
            yield Hazards(study.event[rows].astype(float), at_exit + shift, log_cumulative, variance, omitted)

    def frailty(self, kept: Kept, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """(draw, row): Z from its exact conditional given each draw."""
        return np.concatenate([hazards.draw_frailty(random) for hazards in self.hazards(kept, rows)])
