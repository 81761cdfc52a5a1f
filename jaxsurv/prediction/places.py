"""The default places of a map."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from jaxsurv.errors import InputError

_REACH = 0.04  # of the longer side: how far from the nearest site a cell may lie
_SPACINGS = 3  # or in median gaps between sites; among random sites, 1 cell in 500 is then a hole


def default_grid(sites: pd.DataFrame, lonlat: bool, size: int) -> pd.DataFrame:
    """Centres of square cells, `size` along the longer side, that lie near a site.

    `attrs["cell"]` holds a cell's sides, in the coordinates' own units.
    """
    places, stretch = sites.to_numpy(float, copy=True), np.ones(sites.shape[1])
    if size ** len(stretch) > 1 << 22:
        raise InputError(f"A `grid` of {size} in {len(stretch)} dimensions is too large. Give the places.")
    if lonlat:
        stretch[0] = max(np.cos(np.radians(np.median(places[:, 1]))), 0.05)
        # The map is cut in the widest gap between longitudes, which need not be at the date line.
        east = np.sort(places[:, 0] % 360)
        west = east[np.diff(east, prepend=east[-1] - 360).argmax()]
        if np.ptp(unwrapped := (places[:, 0] % 360 - west) % 360 + west) < 0.8 * np.ptp(places[:, 0]):
            places[:, 0] = unwrapped - 360 * (unwrapped.max() > 300)
    places *= stretch
    low, sides = places.min(0), np.ptp(places, axis=0)
    cell = sides.max() / size
    counts = np.ceil(sides / cell - 1e-9).clip(1)
    axes = [
        a + b / 2 + cell * (np.arange(n) - (n - 1) / 2) for a, b, n in zip(low, sides, counts, strict=True)
    ]
    cells = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
    tree = KDTree(places := np.unique(places, axis=0))
    spacing = np.median(tree.query(places[:: -(-len(places) // 2000)], 2)[0][:, 1])
    reach = max(_REACH * sides.max(), _SPACINGS * spacing, cell)
    cells = cells[np.isfinite(tree.query(cells, distance_upper_bound=reach)[0])] / stretch
    cells = cells[(np.abs(cells) <= [360, 90]).all(1)] if lonlat else cells
    grid = pd.DataFrame(cells, columns=sites.columns)
    grid.attrs["cell"] = tuple((cell / stretch).tolist())
    return grid
