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
