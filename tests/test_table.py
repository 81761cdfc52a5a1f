import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxsurv.data.table import read_table
from jaxsurv.errors import InputError

ROLES = {"time": "number", "âge": "any", "arm": "any"}
CLEAN = "id,time,âge,arm\na,1200,61.5,Île\nb,30,-7.25,Côte\nc,4,50,Île\n"
EXPECTED = {"time": [1200, 30, 4], "âge": [61.5, -7.25, 50], "arm": ["Île", "Côte", "Île"]}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, roles=ROLES, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, roles, **options).frame

    return read


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200", '"1,200"'),
    "thousands spaces": CLEAN.replace("1200", "1\u202f200"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "titles": "Trial, by time\nsep=;\n\n" + EUROPEAN,
    "blank rows": CLEAN.replace("\n", "\n\n , ,,\n  \n"),
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": CLEAN.replace(",Île", ', "Île"'),
    "trailing separators": CLEAN.replace("e\n", "e,,\n"),
    "no last newline": CLEAN.strip(),
    "signs": CLEAN.replace("-", "\u2212").replace("61", "+61"),
    "combining accents": CLEAN.replace("â", "a\u0302").replace("Î", "I\u0302", 1),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_file(read, form):
    frame = read(FORMS[form])
    assert frame.to_dict("list") == EXPECTED
    assert list(map(str, frame.dtypes)) == ["int64", "float64", "category"]


@pytest.mark.parametrize(("word", "encoding"), [("≥65", "utf-8"), ("€5", "utf-8"), ("é", "cp1252")])
def test_short_labels_are_decoded(read, word, encoding):
    content = "t,arm\n" + 30 * f"1,{word}\n"
    assert set(read(content.encode(encoding), {"arm": "any"})["arm"]) == {word}


def test_explicit_encoding(read):
    assert read("arm\nčtyři\n".encode("cp1250"), {"arm": "any"}, encoding="cp1250")["arm"].tolist() == [
        "čtyři"
    ]
    for encoding in ("utf-8", "nonsense"):
        with pytest.raises(InputError, match="encoding="):
            read(CLEAN.encode("cp1252"), encoding=encoding)


def test_line_numbers_count_titles_blanks_short_rows_and_line_breaks(read):
    frame = read('Title\ntime,note\n1,"two\nlines"\n\n2\n3,x\n,only a note\n', {"time": "number"})
    assert frame.index.tolist() == [3, 6, 7, 8]
    np.testing.assert_array_equal(frame["time"], [1, 2, 3, np.nan])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("time,âge,arm\n\n", "no rows"),
        (CLEAN.replace("time", "Time"), "no column `time`. Did you mean `Time`?"),
        (CLEAN.replace("id", "time"), "more than one column named `time`"),
        (CLEAN.replace("50", "old"), "`old` in line 4"),
        (CLEAN.replace("61.5", "61,5"), "Line 2 has 5 cells"),
        (CLEAN.replace("61.5", '"61,5"'), "mixes decimal points and decimal commas"),
        (CLEAN.replace("Côte", '"Côte'), "quote on line 3"),
        (CLEAN + "Total,1234,,\n", "Line 5 is a totals row"),
        ("time;âge;arm\n1.200;3;a\n5;4;b\n", "decimals or thousands separators, with: `1.200` in line 2"),
        ("time\tâge\tarm\n1.200\t3\ta\n987\t4\tb\n", "decimals or thousands separators"),
        ("time;âge;arm\n1,200;3;a\n5;4;b\n", "decimals or thousands separators"),
        ("time,âge,arm\n2020-01-02,3,a\n", "Timedelta"),
        (b"PK\x03\x04", "Excel"),
    ],
)
def test_refused_files(read, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(content)


def test_absent_file_and_wrong_types(read, tmp_path):
    read(CLEAN)
    for data, message in [
        (tmp_path / "dat.csv", "mean `data.csv`"),
        (tmp_path, "cannot be read"),
        ([1], "list"),
    ]:
        with pytest.raises(InputError, match=message):
            read_table(data, ROLES)


def test_labels_stay_as_written_and_gaps_are_missing(read):
    roles = {"code": "label", "place": "label", "drug": "any", "dose": "any", "flag": "any"}
    frame = read("code,place,drug,dose,flag\n007,NA,None,.,TRUE\n7,EU,NA,2,false\n7,EU,Both,3,true\n", roles)[
        :2
    ]
    assert frame[["code", "place", "flag"]].values.tolist() == [["007", "NA", True], ["7", "EU", False]]
    assert frame[["drug", "dose"]].isna().values.tolist() == [[False, True], [True, False]]


def test_parquet_arrow_and_dict(tmp_path):
    pd.DataFrame(EXPECTED).set_index("time").to_parquet(tmp_path / "data.parquet")
    views = pa.table(EXPECTED | {"arm": pa.array(EXPECTED["arm"], pa.string_view())})
    backed = pa.table(EXPECTED).to_pandas(types_mapper=pd.ArrowDtype)
    for data in (tmp_path / "data.parquet", views, backed, EXPECTED, pd.DataFrame(EXPECTED, dtype=object)):
        assert read_table(data, ROLES).frame.to_dict("list") == EXPECTED


def test_frame_types():
    frame = pd.DataFrame(
        {
            "small": np.array([1, 2], np.uint8),
            "single": np.array([0.5, 2], np.float32),
            "nullable": pd.array([1, None], "Int32"),
            "flag": pd.array([True, None], "boolean"),
            "objects": [1.5, pd.NA],
            "binned": pd.cut([1, 3], [0, 2, 4]),
            "numerals": ["1", "2"],
        }
    )
    result = read_table(frame, dict.fromkeys(frame, "any")).frame
    assert list(map(str, result.dtypes)) == ["int64", *4 * ["float64"], *2 * ["category"]]
    assert result.iloc[0].tolist() == [1, 0.5, 1, 1, 1.5, "(0, 2]", "1"]
    assert result.iloc[1].isna().sum() == 3


def test_frame_is_copied():
    times = np.array([1.0, 2.0])
    frame = pd.DataFrame({"time": times, "arm": [" a", "b"]}, copy=False)
    table = read_table(frame, {"time": "number", "arm": "any"})
    times[0] = 9
    assert table.frame.to_dict("list") == {"time": [1, 2], "arm": ["a", "b"]}
    assert frame["arm"].tolist() == [" a", "b"]


def test_floats_are_read_exactly(read):
    @settings(derandomize=True, max_examples=40, database=None, deadline=None)
    @given(st.lists(st.floats(allow_nan=False), max_size=5), st.sampled_from(".,"))
    def check(values, mark):
        values = [0.5, *values]
        content = "id;x\n" + "".join(f"a;{value!r}\n" for value in values).replace(".", mark)
        assert read(content, {"x": "number"})["x"].tolist() == values

    check()


def test_reading_does_not_import_jax():
    # The package's own __init__ is bypassed: it is free to import the model.
    code = (
        "import sys, importlib.util as u;"
        "sys.modules['jaxsurv'] = u.module_from_spec(u.find_spec('jaxsurv'));"
        "import jaxsurv.data.study, jaxsurv.data.grid, jaxsurv.spec.formula, jaxsurv.datasets;"
        "assert not {'jax', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
