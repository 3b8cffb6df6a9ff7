"""Each session calls the command line or one tool. Arguments after `--` are passed on."""

from __future__ import annotations

import itertools

import nox

nox.needs_version = ">=2025.2.9"
nox.options.sessions = ["cases"]
nox.options.reuse_venv = "yes"
nox.options.default_venv_backend = "uv|virtualenv"

PROJECT = nox.project.load_toml("pyproject.toml")
RELEASES = list(nox.project.load_toml("locks/columns.toml")["columns"])
# Three workers keep two cores busy, since tests wait for downloads and for time limits.
PYTEST = ("pytest", "--numprocesses=3", "--dist=loadfile", "--no-loadscope-reorder")


def install(session: nox.Session, *groups: str) -> None:
    session.install("-e", ".", *nox.project.dependency_groups(PROJECT, "reports", *groups))


@nox.session
def cases(session: nox.Session) -> None:
    """Run every repro and fix on the pinned releases, and write results/ with its reports."""
    install(session)
    session.run("gradcase", "run", *session.posargs)


@nox.session
@nox.parametrize("torch", RELEASES, ids=[release.rpartition(".")[0] for release in RELEASES])
def gpu(session: nox.Session, torch: str) -> None:
    """The same in this release's Docker GPU image."""
    install(session)
    session.run(
        "gradcase", "run", "--backend", "docker", "--device", "cuda", "--torch", torch, *session.posargs
    )


@nox.session
def ranges(session: nox.Session) -> None:
    """Measure which releases of each library have its cases' bugs, and write results/libraries/."""
    install(session)
    session.install(*PROJECT["project"]["optional-dependencies"]["ranges"])
    session.run("gradcase", "ranges", *session.posargs)


@nox.session
def new(session: nox.Session) -> None:
    """Write a new case from the template: nox -s new -- NAME"""
    install(session)
    session.run("gradcase", "new", *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """Run every test, on real torch releases."""
    install(session, "tests")
    session.run(*PYTEST, *session.posargs)


@nox.session
def unit(session: nox.Session) -> None:
    """Run the tests that need no torch, no container engine and no browser."""
    install(session, "tests")
    session.run(*PYTEST, "-m", "not real", *session.posargs)


@nox.session
def lowest(session: nox.Session) -> None:
    """Run the quick tests with the lowest version of each dependency that pyproject.toml allows."""
    project = PROJECT["project"]
    allowed = [*project["dependencies"], *project["optional-dependencies"]["slurm"]]
    tests = nox.project.dependency_groups(PROJECT, "tests")
    session.install("-e", ".", *tests, *(each.replace(">=", "==", 1) for each in allowed))
    # The committed page holds the tokens of a later Pygments.
    session.run(*PYTEST, "-m", "not real", "-k", "not committed_reports", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Check all code with ruff, and the layers with import-linter."""
    session.install(*nox.project.dependency_groups(PROJECT, "lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports", "--no-cache", env={"PYTHONPATH": "harness"})


@nox.session
def types(session: nox.Session) -> None:
    """Check the source with mypy."""
    install(session, "types")
    session.run("mypy")


@nox.session
def workflows(session: nox.Session) -> None:
    """Check the GitHub Actions workflows with actionlint."""
    install(session)
    session.run("python", ".ci/actionlint.py")


@nox.session
def bench(session: nox.Session) -> None:
    """Run the scripts in benchmarks/: nox -s bench -- NAME [NAME ...] [FLAGS]"""
    install(session, "tests")
    names = list(itertools.takewhile(lambda word: not word.startswith("-"), session.posargs))
    for name in names or ("matrix", "commands", "page", "explain"):
        session.run("python", f"benchmarks/{name}.py", *session.posargs[len(names) :])


@nox.session
def mutants(session: nox.Session) -> None:
    """Derive false fixes from every case, and check that the proof refuses each that changes the numbers."""
    install(session)
    session.run("python", "benchmarks/mutants.py", *session.posargs)
