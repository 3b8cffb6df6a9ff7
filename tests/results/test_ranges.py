"""What measured releases say of the others, and which releases are measured."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gradcase.jobs.ranges.survey import next_releases
from gradcase.results.library_runs import Probe
from gradcase.results.ranges import STATUS, Range

RELEASES = [Version(f"1.{minor}.{patch}") for minor in range(8) for patch in range(5)]
MEASURED = {
    "1.0.0": "absent",
    "1.0.4": "absent",
    "1.1.0": "bug",
    "1.1.4": "bug",
    "1.2.0": "ok",
    "1.2.4": "ok",
    "1.3.0": "bug",
    "1.3.4": "unknown",
    "1.4.0": "ok",
    "1.7.4": "ok",
}
RANGE = Range({Version(version): Probe(state) for version, state in MEASURED.items()}, RELEASES)


@pytest.mark.parametrize(
    ("version", "status", "measured"),
    [
        ("0.1", "not-affected", False),
        ("1.0.2", "not-affected", False),
        ("1.1", "affected", True),
        ("1.1.2", "affected", False),
        ("1.1.3.post1", "unknown", False),
        ("1.1.3.dev0", "unknown", False),
        ("1.3.2", "unknown", False),
        ("1.3.4", "unknown", False),
        ("1.7.4", "not-affected", True),
        ("1.8", "unknown", False),
    ],
)
def test_a_version(version, status, measured):
    assert RANGE.at(Version(version))[:2] == (status, measured)


@pytest.mark.parametrize(
    ("specifier", "status"),
    [
        ("==1.1.*", "affected"),
        (">=1.4", "not-affected"),
        ("", "unknown"),
        ("~=1.3.0", "unknown"),
        (">9", "unknown"),
    ],
)
def test_a_range_has_an_answer_only_if_all_of_it_agrees(specifier, status):
    assert RANGE.over(SpecifierSet(specifier))[:2] == (status, False)


def test_a_bug_that_returns_has_a_mended_release_for_each_time():
    assert [str(RANGE.fixed_in(Version(each))) for each in ("1.0", "1.1.2", "1.3.0")] == [
        "1.2.0",
        "1.2.0",
        "1.4.0",
    ]
    assert (RANGE.returns_in(Version("1.2.0")), RANGE.returns_in(Version("1.4.0"))) == (
        Version("1.3.0"),
        None,
    )


def test_a_yanked_release_is_not_advised():
    assert Range(RANGE.probes, RELEASES, {Version("1.2.0")}).fixed_in(Version("1.1")) == Version("1.2.4")


@given(st.lists(st.integers(0, len(RELEASES)), min_size=2, max_size=2).map(sorted), st.data())
def test_the_survey_gets_every_release_right_without_running_them_all(bounds, data):
    enters, mended = bounds[0], max(bounds[1], bounds[0] + 1)
    truth = {
        version: "absent" if index < enters else "bug" if index < mended else "ok"
        for index, version in enumerate(RELEASES)
    }
    pinned = [data.draw(st.sampled_from(RELEASES[enters:mended] or RELEASES))]
    known = {}
    while wanted := next_releases(RELEASES, pinned, known):
        known.update({version: truth[version] for version in wanted})
    found = Range({version: Probe(state) for version, state in known.items()}, RELEASES)
    assert [found.at(version).status for version in RELEASES] == [STATUS[state] for state in truth.values()]
    assert len(known) <= 16
