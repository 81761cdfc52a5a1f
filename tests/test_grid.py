import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxsurv.data.grid import interval_of, make_cuts
from jaxsurv.errors import InputError

TIME = np.array([5.0, 1, 3, 9, 2, 4, 3])
EVENT = TIME < 9


@pytest.mark.parametrize(
    ("intervals", "expected"),
    [
        (1, [0, 9]),
        (2, [0, 3, 9]),
        (np.int64(4), [0, 2, 3, 9]),
        (1000, [0, 1, 2, 3, 4, 9]),
        ([0, 2, 9], [0, 2, 9]),
        (range(0, 30, 10), [0, 10, 20]),
    ],
)
def test_cuts(intervals, expected):
    np.testing.assert_array_equal(make_cuts(TIME, EVENT, intervals), np.array(expected, float), strict=True)


@pytest.mark.parametrize(
    ("intervals", "message"),
    [
        *[(count, "from 1 to 1,000") for count in (0, -1, 1001, range(1002))],
        *[(odd, "whole number") for odd in (2.5, True, "20", None, [], [9], [0, np.inf], [[0, 9]])],
        ([1, 9], "start at 0"),
        ([0, 3, 3, 9], "3 follows 3"),
        ([0, 8], "9.0 or later"),
    ],
)
def test_refused_cuts(intervals, message):
    with pytest.raises(InputError, match=message):
        make_cuts(TIME, EVENT, intervals)


def test_intervals_are_closed_on_the_right():
    times = np.array([0, 1, 2, 2 + 1e-12, 5, 9, 10])
    assert interval_of(times, np.array([0, 2, 5, 9])).tolist() == [0, 0, 0, 1, 1, 2, 2]


@settings(derandomize=True, max_examples=50, database=None, deadline=None)
@given(st.sampled_from([365.25, 30.4375, 7.0]) | st.floats(1e-6, 1e6))
def test_a_change_of_unit_moves_no_event(unit):
    days = np.arange(1.0, 501)
    for time, cuts in [(days / unit, days * (1 / unit)), (days * (1 / unit), days / unit)]:
        cuts = make_cuts(time, days > 0, [0, *cuts])
        np.testing.assert_array_equal(interval_of(time, cuts), np.arange(500))
