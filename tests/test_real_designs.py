"""The checks of benchmarks/real_data.py whose data SurvSet has."""

import json
import warnings
from pathlib import Path

import pytest
from SurvSet.data import SurvLoader

import jaxsurv as js
from benchmarks import real_data

DAYS = json.loads(Path(__file__).with_name("references.json").read_text())["cox"]["leukemia"]


def test_heart_transplants_agree_with_cox():
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        data = SurvLoader().load_dataset("heart")["df"].astype(float)
    data.columns = ["id", "event", "start", "stop", "age", "year", "surgery", "transplant"]
    row = real_data.heart_of(data)
    assert row["passed"], row


@pytest.mark.parametrize("unit", real_data.UNITS)
def test_rounded_times_give_about_the_effects_of_days(unit):
    row = real_data.rounded_of(js.datasets.leukemia(), unit, DAYS)
    assert row["passed"], row
