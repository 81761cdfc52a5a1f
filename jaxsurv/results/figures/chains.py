"""Figures of the sampler's chains."""

from typing import TYPE_CHECKING

import numpy as np

from jaxsurv.draws import flat_names
from jaxsurv.errors import InputError, nearest, quoted
from jaxsurv.results.figures import marks
from jaxsurv.results.figures.canvas import Canvas
from jaxsurv.results.figures.marks import COLOURS, short

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TRACED_DRAWS = 2000
_RANK_BINS = 20


class ChainPlots(Canvas):
    """`name` is a row of the summary; by default, the one with the smallest effective sample size."""

    def trace(self, name: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """The draws of the first six chains in order, with a tick wherever one of them diverged."""
        name, draws = self._chains(name)
        chains, count = draws.shape
        shown, step = min(chains, len(COLOURS)), -(-count // _MOST_TRACED_DRAWS)
        some = f", in {shown} of {chains:,} chains" if shown < chains else ""
        ax = self._axes(ax, f"draw{some}", short(name))
        for chain, colour in zip(draws, COLOURS, strict=False):
            ax.plot(np.arange(0, count, step), chain[::step], color=colour, linewidth=0.5, alpha=0.7)
        diverged = np.flatnonzero(self.fit.draws.statistics["diverging"][:shown].any(0))
        if len(diverged):
            at_foot = np.full(len(diverged), 0.015)
            ax.plot(diverged, at_foot, "k|", transform=ax.get_xaxis_transform(), label="diverged")
            marks.with_legend(ax, loc="upper right")
        ax.margins(x=0)
        return ax

    def rank(self, name: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Each chain's histogram of its ranks among all draws, which is flat if the chains agree.

        More than six chains are pooled into six runs of neighbours.
        """
        name, draws = self._chains(name)
        ordered = np.sort(draws, axis=None)
        ranks = (np.searchsorted(ordered, draws) + np.searchsorted(ordered, draws, "right")) / 2
        groups = np.array_split(np.arange(len(draws)), min(len(draws), len(COLOURS)))
        edges = np.linspace(0, draws.size, _RANK_BINS + 1)
        heights = np.array([np.histogram(ranks[group], edges)[0] / ranks[group].size for group in groups])
        scale = 0.9 / max(heights.max(), 1.5 / _RANK_BINS)
        ax = self._axes(ax, f"rank of {short(name)} among all draws", "chain")
        for k, (height, colour) in enumerate(zip(heights, COLOURS, strict=False)):
            ax.stairs(k + scale * height, edges, baseline=k, fill=True, color=colour, alpha=0.75)
            ax.axhline(k + scale / _RANK_BINS, color="black", linestyle=":", linewidth=1)
        labels = [f"{g[0] + 1}" + (f" to {g[-1] + 1}" if len(g) > 1 else "") for g in groups]
        ax.set_yticks(np.arange(len(groups)) + scale / _RANK_BINS / 2, labels)
        ax.set(xlim=(0, draws.size), ylim=(0, len(groups)))
        return ax

    def _chains(self, name: str | None) -> tuple[str, np.ndarray]:
        """The name, and its draws by (chain, draw)."""
        shapes = self.fit.definition.shapes
        names = flat_names(shapes)
        if name is None:
            name = names[np.nan_to_num(self.fit.draws.diagnostics[:2].min(0)).argmin()]
        if name not in names:
            first = f"{name}[interval 1]"
            hint = f" Name one interval, as in `{first}`." if first in names else nearest(str(name), names)
            raise InputError(f"The summary has no row `{name}`.{hint} It has {quoted(names)}.")
        owner, index = [(key, k) for key, shape in shapes.items() for k in np.ndindex(shape)][
            names.index(name)
        ]
        return name, self.fit.draws.parameters[owner][:, :, *index]
