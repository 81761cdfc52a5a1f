"""A graph from whatever describes one."""

import os
from typing import Any

import pandas as pd

from jaxsurv.data.cells import label
from jaxsurv.data.graph import Graph


def read_graph(source: Any) -> Graph:
    if isinstance(source, Graph):
        return source
    if isinstance(source, str | os.PathLike):
        source = pd.read_csv(source, dtype=str, keep_default_na=False, na_values=[""])
    codes, labels = pd.factorize(
        pd.DataFrame(source).iloc[:, :2].map(label, na_action="ignore").to_numpy().ravel()
    )
    pairs = codes.reshape(-1, 2)
    return Graph.of(labels.tolist(), pairs[(pairs >= 0).all(axis=1)])
