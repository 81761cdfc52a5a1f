import json
import re
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxsurv as js

# A path 1 - 2 - 10, a pair 4 - 5 and the island 7.
LABELS, EDGES = ("1", "2", "4", "5", "7", "10"), [[0, 1], [1, 5], [2, 3]]
PAIRS = [(10, 2), (1, 2), (2, 1), (5, 4), (7, None)]
ORDER = [10, 7, 5, 4, 2, 1]
MATRIX = pd.DataFrame(0, ORDER, ORDER)
for one, other in PAIRS[:4]:
    MATRIX.loc[one, other] = MATRIX.loc[other, one] = 1


def square(west, south=0, **properties):
    ring = [[west + dx, south + dy] for dx, dy in ((0, 0), (1, 0), (1, 1), (0, 1), (0, 0))]
    return {
        "type": "Feature",
        "properties": properties,
        "geometry": {"type": "Polygon", "coordinates": [ring]},
    }


def collection(*features):
    return {"type": "FeatureCollection", "features": list(features)}


CORNERS = {10: (2, 1), 1: (0, 0), 2: (1, 0), 4: (5, 0), 5: (6 + 1e-13, 0), 7: (9, 0)}
POLYGONS = collection(*(square(*at, code=k, OBJECTID=20 - k, area=1.5) for k, at in CORNERS.items()))
FILES = {
    "edges": "from,to\n10,2\n1,2\n5,4\n7,\n",
    "no header": "7,\n10,2\n1,2\n5,4\n",
    "own header": "Neighbours of 2020;\n\nward;next to\n10; 2\n1;2\n5;4\n7;7\n",
    "spaces": "# edges\n10 2\n1 2\n5 4\n7\n",
    "from R": '"","a","b"\n"1",10,2\n"2",1,2\n"3",5,4\n"4",7,NA\n"5",2,1e+01\n',
    "from pandas": pd.DataFrame(PAIRS, columns=["a", "b"]).to_csv(),
    "weights": "focal\tneighbor\tweight\n2\t10\t0.5\n2\t1\t0.5\n5\t4\t1\n4\t7\t0\n",
    "more columns": "km,to,from\n3,10,2\n4,1,2\n5,5,4\n,,7\n",
    "matrix": MATRIX.to_csv(),
    "matrix without a corner": MATRIX.to_csv(sep=" ", index_label=False),
    "scaled matrix": MATRIX.div(MATRIX.sum(axis=1), axis=0).to_csv(sep=";", decimal=",", index_label="id"),
    "gal": "6\n10 1\n2\n7 0\n\n1 1\n2\n2 2\n1 10\n4 1\n5\n5 1\n4\n",
    "geoda": "0 6 wards CODE\r\n7 0\r\n\r\n10 1\r\n2\r\n1 1\r\n2\r\n2 2\r\n1 10\r\n4 1\r\n5\r\n5 1\r\n4",
    "inla": "6\n1 1 2\n2 2 1 10\n4 1 5\n5 1 4\n7 0\n10 1 2\n",
    "bayesx": "6\n10\n1\n3 \n7\n0\n\n1\n1\n3\n2\n2\n0 2\n4\n1\n5\n5\n1\n4\n",
    "geojson": json.dumps(POLYGONS),
    "json": '{"2": [1, 10], "4": [5], "7": []}',
}
OBJECTS = {
    "pairs": PAIRS,
    "array": np.array([(10, 2), (1, 2), (5, 4), (7, 7)]),
    "frame": pd.DataFrame(PAIRS),
    "polars": pl.DataFrame(PAIRS, schema=["a", "b"], orient="row"),
    "columns": {"from": [10, 1, 5, 7], "to": [2, 2, 4, None]},
    "dict": {2: {1, 10}, "4": ["5"], 7: []},
    "matrix": MATRIX.iloc[:, ::-1] == 1,
    "geo interface": type("Frame", (), {"__geo_interface__": POLYGONS})(),
}


def read(tmp_path, source, **options):
    if isinstance(source, str):
        (tmp_path / "graph.txt").write_bytes(source.encode())
        source = tmp_path / "graph.txt"
    return js.read_graph(source, **options)


@pytest.mark.parametrize("source", [*FILES.values(), *OBJECTS.values()], ids=[*FILES, *OBJECTS])
def test_every_form_gives_the_same_graph(tmp_path, source):
    graph = read(tmp_path, source)
    assert (graph.labels, graph.edges.tolist()) == (LABELS, EDGES)
    assert graph.components.tolist() == [0, 0, 1, 1, 2, 0]


@settings(derandomize=True, max_examples=25, database=None, deadline=None)
@given(st.lists(st.permutations(["NA", "007", "b c", "1.10", "1.1", "é"]), min_size=1, max_size=8))
def test_edges_are_the_symmetric_pairs_of_labels(rows):
    graph = js.read_graph([row[:2] for row in rows])
    found = [frozenset(graph.labels[end] for end in edge) for edge in graph.edges]
    assert sorted(found, key=sorted) == sorted({frozenset(row[:2]) for row in rows}, key=sorted)


def test_parquet_holds_edges_but_not_polygons(tmp_path):
    pd.DataFrame(PAIRS, columns=["a", "b"]).to_parquet(path := tmp_path / "graph.parquet")
    assert js.read_graph(path).edges.tolist() == EDGES
    pd.DataFrame({"code": [1], "geometry": [b""]}).to_parquet(path)
    with pytest.raises(js.InputError, match="GeoParquet"):
        js.read_graph(path)


def test_regions_add_islands(tmp_path):
    (tmp_path / "regions.csv").write_text("name,code\n" + "".join(f"x,{k}\n" for k in ORDER))
    for options in ({"regions": ORDER}, {"regions": tmp_path / "regions.csv", "label": "code"}):
        graph = js.read_graph(PAIRS[:4], **options)
        assert (graph.labels, graph.edges.tolist()) == (LABELS, EDGES)
    with pytest.raises(js.InputError, match="it lacks `10`"):
        js.read_graph(PAIRS, regions=ORDER[1:])


def test_polygons_follow_their_labels_and_parts_merge():
    graph = js.read_graph(collection(square(5, n="b"), square(1, n="a"), square(0, n="b")), label="n")
    assert (graph.labels, graph.edges.tolist()) == (("a", "b"), [[0, 1]])
    assert graph.polygons[0] == square(1)["geometry"]
    assert [ring[0][0][0] for ring in graph.polygons[1]["coordinates"]] == [5, 0]


def test_polygons_name_their_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "shapely", None)
    with pytest.raises(js.InputError, match=re.escape("jaxsurv[polygons]")):
        js.read_graph(POLYGONS)


OPEN_RING = square(1, n=2) | {"geometry": {"type": "Polygon", "coordinates": [[[0, 0], [1, 1], [0, 1]]]}}
REFUSALS = [
    (MATRIX.to_numpy(), "never joined by position"),
    (pd.DataFrame(MATRIX.to_numpy()), "never joined by position"),
    (MATRIX.to_csv(index=False), "never joined by position"),
    (MATRIX * np.arange(1, 7), "different weights"),
    (-MATRIX, "not `-1`"),
    ("a,b,c\n1,2,3\n", "name them `from` and `to`"),
    ("from,to\n01,2\n02,1\n", "has `02` and the other `2`"),
    ("from,to\nA,B\nC,NA\n", "`NA` could be a region, or mean that `C` has no neighbour"),
    ("3\n1 1 2\n2 1 1\n", "announces 3 regions and lists 2"),
    ("3\n1 1 2\n2 3 1\n3 1 2\n4 0\n", "Line 3 gives `2` 3 neighbours"),
    ("2\n1 1 2\n2 1 9\n", "`2` has the neighbour `9`"),
    ("2\n1 1 1\n1 1 1\n", "`1` is listed twice"),
    ("2\nA\n1\n2\nB\n1\n0\n", "not a position from 0 to 1"),
    ("2\nA\n1\n1\nB\n", "ends within the region `B`"),
    ("code,name\n" + "".join(f"{k},ward {k}\n" for k in range(9)), "looks like a list of regions"),
    ("from,to\n1,2\n#REF!,2\n", "An edge of `2` lacks its other end"),
    (MATRIX.rename(index={7: 8}).to_csv(), "only one has `7` and `8`"),
    (pd.DataFrame({"1": [2, 3], "2": [3, 4]}), "looks like its first edge"),
    ("0,1\n1,2\n2,3\n", "could be an edge or the header"),
    ("", "empty"),
    ("{", "not valid JSON"),
    ("words", "not an edge list"),
    ([(1, 1), (2, None)], "No two regions"),
    ([], "No two regions"),
    ([(1, 2, 3)], "a pair of labels"),
    ({1: 2}, "must be a list"),
    (3, "not int"),
    (collection(square(0, a=1, b=2), square(1, a=2, b=1)), "names the regions: `a` and `b`"),
    (collection(square(0, n=1), square(1, n=2) | {"geometry": None}), "`2` has no polygon"),
    (collection(square(0, n=1), OPEN_RING), "`2` is malformed"),
    ({"type": "Topology"}, "FeatureCollection"),
]


@pytest.mark.parametrize(("source", "message"), REFUSALS, ids=[case[1] for case in REFUSALS])
def test_refused_graphs(tmp_path, source, message):
    with pytest.raises(js.InputError, match=re.escape(message)):
        read(tmp_path, source)


def model(regions, graph, term="icar(code)"):
    data = {"t": np.arange(len(regions)) + 1.5, "d": 1, "code": regions}
    return js.Model(f"Surv(t, d) ~ {term}", data, graph=graph)


def joined(regions, graph):
    groups = model(regions, graph).definition.study.groups["code"]
    return [groups.levels[code] for code in groups.codes]


@pytest.mark.parametrize("regions", [["01003", "01001"], [1003, 1001], [1003.0, 1001.0], ["1003.0", "1001"]])
def test_a_numeral_joins_the_one_region_of_its_value(regions):
    assert joined(regions, [("01001", "01003"), ("01003", "02")]) == ["01003", "01001"]


def test_labels_in_files_stay_as_written(tmp_path):
    (tmp_path / "edges.csv").write_text("from,to\nNA,007\n007,7\n1.10,1.1\nNA,BW\n")
    (tmp_path / "data.csv").write_text("t,d,code\n1.5,1,NA\n2.5,1,007\n3.7,1,7\n4,1,1.10\n5,0,1.1\n6,1,ZA\n")
    with pytest.raises(js.InputError, match="no region `ZA`, which `code` has in line 7"):
        js.Model("Surv(t, d) ~ icar(code)", tmp_path / "data.csv", graph=tmp_path / "edges.csv")
    study = js.Model("Surv(t, d) ~ frailty(code)", tmp_path / "data.csv").definition.study
    assert study.groups["code"].levels == ("007", "1.1", "1.10", "7", "NA", "ZA")
    assert joined(["7", "NA", "007", "1.10"], tmp_path / "edges.csv") == ["7", "NA", "007", "1.10"]


@pytest.mark.parametrize(
    ("regions", "graph", "term", "message"),
    [
        ([1, 2], [("01", "2"), ("001", "02")], "icar(code)", "`1` in `code` could be any of `001` and `01`"),
        (["01", "1", "2"], [("01", "2")], "icar(code)", "has `01` and `1`, and the graph has only `01`"),
        (["Leeds", "Yrok"], [("Leeds", "York")], "bym2(code)", "Did you mean `York`?"),
        ([1, 2], None, "bym2(code)", "`bym2()` needs `graph=`"),
        ([1, 2], PAIRS, "frailty(code)", "no term uses it"),
    ],
)
def test_refused_joins(regions, graph, term, message):
    with pytest.raises(js.InputError, match=re.escape(message)):
        model(regions, graph, term)


def test_the_property_named_as_the_column_labels_polygons():
    assert joined([1, 2], collection(square(0, CODE=1, b=5), square(1, CODE=2, b=6))) == ["1", "2"]


def test_a_model_tells_of_islands_and_empty_regions():
    expected = "6 regions, 3 edges, 3 components, 1 island (7), 2 empty regions (4 and 10)"
    assert expected in repr(model([1, 2, 5, 7], PAIRS))
