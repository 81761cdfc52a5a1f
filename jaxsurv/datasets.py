"""Example data under their usual column names, from the SurvSet package (the `data` extra, GPL-3)."""

import warnings

import pandas as pd

from jaxsurv.errors import InputError, nearest, quoted


def leukemia() -> pd.DataFrame:
    """Survival of 1,043 adults with acute myeloid leukaemia in north-west England.

    `time` is in days and `cens` is 1 for a death. `xcoord` and `ycoord` place the residence, without a
    unit; `wbc` is the white cell count at diagnosis; `tpi` is the Townsend deprivation index; `district`
    is one of 24. From Henderson, Shimakura & Gorst (2002), by way of `LeukSurv` in R's spBayesSurv.
    """
    return _from_survset(
        "LeukSurv", ["time", "cens", "xcoord", "ycoord", "age", "sex", "wbc", "tpi", "district"]
    )


def melanoma() -> pd.DataFrame:
    """Survival of 205 patients after surgery for malignant melanoma in Denmark.

    `time` is in days and `thickness` in mm. `status` is 1 for a death from melanoma and 0 otherwise:
    unlike R's `MASS::Melanoma`, it does not tell other deaths from survivors. Collected by Drzewiecki,
    and published by Andersen, Borgan, Gill & Keiding (1993).
    """
    return _from_survset("Melanoma", ["time", "status", "sex", "age", "year", "thickness", "ulcer"])


_LOADERS = {"leukemia": leukemia, "melanoma": melanoma}
NAMES = tuple(_LOADERS)


def load(name: str) -> pd.DataFrame:
    """The data set with one of the `NAMES`."""
    if name not in NAMES:
        raise InputError(
            f"There is no data set `{name}`.{nearest(str(name), NAMES)} There are {quoted(NAMES)}."
        )
    return _LOADERS[name]()


def _from_survset(name: str, columns: list[str]) -> pd.DataFrame:
    """`columns` starts with the time and the status."""
    try:
        from SurvSet.data import SurvLoader
    except ImportError:
        raise InputError('The example data need the `data` extra: pip install "jaxsurv[data]".') from None
    # SurvSet's pickles name modules that NumPy has since moved.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        frame = SurvLoader().load_dataset(name)["df"]
    frame = frame.astype({column: "int64" for column in frame if column.startswith("fac_")})
    frame = frame.rename(columns=lambda column: column.removeprefix("fac_").removeprefix("num_"))
    return frame.rename(columns={"event": columns[1]})[columns].reset_index(drop=True)
