"""The individual frailties of a fit of the dynamic model, drawn on request."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxsurv.data.roster import Roster
from jaxsurv.dynamic.kept import Kept
from jaxsurv.errors import InputError
from jaxsurv.results import tables
from jaxsurv.results.marked import Marked

MOST_FRAILTY_VALUES = 1 << 27  # in one array of draws
_SUMMARISED_AT_ONCE = 1 << 24
_SUMMARISED_DRAWS = 4000


class Frailties(Marked):
    """`subjects` are ids under `id=`, and otherwise row numbers of `data`."""

    def frailty(self, subjects: Sequence[Any] | None = None) -> pd.DataFrame:
        """Each subject's frailty Z, on the log-hazard scale."""
        chosen, kept = self._frail_subjects(subjects), Kept.of(self.draws).thinned(_SUMMARISED_DRAWS)
        source, random = self._frailty_source(chosen)
        parts = np.array_split(chosen, -(-len(chosen) * len(kept) // _SUMMARISED_AT_ONCE))
        values = np.concatenate([tables.summaries(source.frailty(kept, part, random).T) for part in parts])
        return self._marked(pd.DataFrame(values, source.roster.index(chosen), list(tables.SUMMARY)))

    def frailty_draws(self, subjects: Sequence[Any] | None = None) -> np.ndarray:
        """(chain, draw, subject): Z from its exact conditional, given each draw that kept the latents."""
        chosen, kept = self._frail_subjects(subjects), Kept.of(self.draws)
        if len(chosen) * len(kept) > MOST_FRAILTY_VALUES:
            raise InputError(
                f"{len(kept):,} draws of {len(chosen):,} frailties are too many for one array. Ask for at "
                f"most {MOST_FRAILTY_VALUES // len(kept):,} `subjects` at a time, or use `frailty()`."
            )
        self._warn(stacklevel=3)
        source, random = self._frailty_source(chosen)
        return source.frailty(kept, chosen, random).reshape(self.draws.shape[0], -1, len(chosen))

    def _frailty_source(self, chosen: np.ndarray) -> tuple[Any, np.random.Generator]:
        """The random numbers repeat, and are independent between calls for different subjects."""
        from jaxsurv.dynamic.subjects import Subjects  # a fit opens without JAX

        random = np.random.default_rng([self.sampling.seed, 1, zlib.crc32(chosen.tobytes())])
        return Subjects(self.definition, self.draws), random

    def _frail_subjects(self, subjects: object) -> np.ndarray:
        if not self.definition.formula.frailty:
            raise InputError("The model has no individual frailty. Add `frailty()` to the formula.")
        return Roster(self.definition.study).find(subjects)
