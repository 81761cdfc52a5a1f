"""The fields' and the groups' effects on any rows, draw by draw."""

from functools import cached_property

import numpy as np

from jaxsurv.data.evaluate import as_factor
from jaxsurv.data.labels import join
from jaxsurv.data.table import Table
from jaxsurv.draws import LatentDraws
from jaxsurv.dynamic.definition import Definition
from jaxsurv.dynamic.kept import Kept
from jaxsurv.errors import quoted
from jaxsurv.prediction.kriging import Drawn, KnotField, SiteField
from jaxsurv.spec.terms import FieldTerm, GroupTerm

_SAMPLE = 1000
_FIELD_STREAM = 3


class FieldEffect:
    def __init__(
        self, term: FieldTerm, definition: Definition, latent: LatentDraws, kept: Kept, seed: int
    ) -> None:
        self.term, self.definition = term, definition
        self.field = (KnotField if "knots" in latent.method else SiteField)(
            term.kernel,
            latent,
            definition.sites,
            kept.latents[term.name],
            kept.parameters[f"{term.name}.sd"],
            kept.parameters[f"{term.name}.range"],
            [seed, _FIELD_STREAM, *term.name.encode()],
        )

    def drawn(self, places: np.ndarray, joint: bool) -> Drawn:
        return self.field.jointly(places) if joint else self.field.alone

    @cached_property
    def among_subjects(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance in each draw, over a systematic sample of the fitted subjects."""
        sites = self.definition.sites
        total = np.cumsum(np.bincount(sites.of_row, self.definition.study.share))
        places = sites.coordinates[np.searchsorted(total, (np.arange(_SAMPLE) + 0.5) / _SAMPLE * total[-1])]
        values = self.field.jointly(places)(places)
        return values.mean(0, float), values.var(0, float)


class GroupEffect:
    def __init__(self, term: GroupTerm, definition: Definition, kept: Kept) -> None:
        self.term, self.study = term, definition.study
        self.values = np.ascontiguousarray(kept.latents[term.name].T, np.float32)
        self.sd = kept.parameters[f"{term.name}.sd"]

    def codes(self, table: Table) -> np.ndarray:
        """Of groups that the fit has. Any other is refused."""
        column, levels = self.term.column, self.study.groups[self.term.name].levels
        factor = as_factor(table.values(column))
        codes = join(factor.categories.tolist(), levels, f"`{column}`")[factor.codes]
        if (codes < 0).any():
            problem = f"The fit has no {column} {quoted(factor[codes < 0].unique())}, which is"
            table.refuse(codes < 0, problem, f"It has {quoted(levels)}.")
        return codes

    def at(self, codes: np.ndarray) -> np.ndarray:
        """(row, draw), with 0 for an unseen group."""
        return self.values[codes] * (codes[:, None] >= 0)

    @cached_property
    def among_subjects(self) -> tuple[np.ndarray, np.ndarray]:
        shares = np.bincount(self.study.groups[self.term.name].codes, self.study.share, len(self.values))
        shares = (shares / shares.sum()).astype(np.float32)
        mean = shares @ self.values
        return mean, shares @ (self.values - mean) ** 2
