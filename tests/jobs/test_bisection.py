from hypothesis import given
from hypothesis import strategies as st

from gradcase.jobs.trying.answer import Run
from gradcase.jobs.trying.bisection import bisect

RELEASES = [f"1.{minor}.0" for minor in range(24)]
some_releases = st.sets(st.sampled_from(RELEASES))


def search(outcomes, installed=()):
    ran = []

    def run(torch):
        assert torch not in ran
        ran.append(torch)
        return Run(torch, outcomes[RELEASES.index(torch)])

    return bisect(RELEASES, installed, run), ran


@given(st.integers(1, 23), some_releases, st.booleans())
def test_one_change_is_found_in_few_runs(change, installed, heals):
    before, after = ("error", "ok") if heals else ("ok", "error")
    boundary, ran = search([before] * change + [after] * (24 - change), installed)
    assert (boundary.before.torch, boundary.after.torch) == (RELEASES[change - 1], RELEASES[change])
    assert (boundary.good.outcome, boundary.bad.outcome) == ("ok", "error")
    assert len(set(ran) - installed) <= 7
    assert len(ran) <= 11


@given(st.integers(1, 23), st.sets(st.integers(1, 22), max_size=8))
def test_releases_that_cannot_answer_are_stepped_over(change, silent):
    outcomes = ["n/a" if i in silent else "ok" if i < change else "error" for i in range(24)]
    boundary, ran = search(outcomes)
    assert boundary.good.torch == RELEASES[23 - outcomes[::-1].index("ok")]
    assert boundary.bad.torch == RELEASES[outcomes.index("error")]
    assert {boundary.good.torch, boundary.bad.torch, *boundary.skipped} <= set(ran)


@given(st.integers(1, 22), st.integers(1, 22), some_releases)
def test_an_api_that_old_releases_lack_does_not_hide_the_change(first, good, installed):
    outcomes = (["n/a"] * first + ["ok"] * good)[:23]
    boundary, ran = search(outcomes + ["error"] * (24 - len(outcomes)), installed)
    assert boundary.bad.torch == RELEASES[len(outcomes)]
    assert len(set(ran) - installed) <= 11


def test_installed_releases_that_settle_it_cost_no_download():
    installed = {RELEASES[i] for i in (2, 3, 17, 20)}
    assert set(search(["ok"] * 3 + ["error"] * 21, installed)[1]) <= installed


def test_ends_that_do_not_differ_and_a_script_that_runs_nowhere():
    assert search(["ok"] * 24) == (None, [RELEASES[0], RELEASES[-1]])
    boundary, ran = search(["n/a"] * 24)
    assert (boundary, len(ran)) == (None, 7)
