from hypothesis import given
from hypothesis import strategies as st

from gradcase.base import releases

LABELS = [f"1.{minor}" for minor in range(12)]


@given(st.sets(st.sampled_from(LABELS)))
def test_ranges_name_exactly_the_chosen_releases(chosen):
    ends = [
        [LABELS.index(end) for end in part.split("–")]
        for part in releases.ranges(LABELS, chosen).split(", ")
        if part
    ]
    assert {LABELS[index] for each in ends for index in range(each[0], each[-1] + 1)} == chosen
    assert all(later[0] - earlier[-1] > 1 for earlier, later in zip(ends, ends[1:]))


def test_the_nearest_release_is_the_newest_that_is_not_later():
    pinned = ["1.10.2", "2.5.1", "1.9.1"]
    wanted = {"2.7.0": "2.5.1", "1.10.0": "1.10.2", "1.4.0": "1.9.1"}
    assert {version: releases.nearest(version, pinned) for version in wanted} == wanted
