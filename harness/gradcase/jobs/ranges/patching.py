"""Giving a case's `Upstream:` advice to the proof, on the newest release that has the bug."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

from msgspec.structs import replace
from packaging.version import Version

from gradcase.base.scratch import scratch_folder
from gradcase.cases.schema import Case, Side
from gradcase.environments.locks.schema import Overlay
from gradcase.jobs.ranges.bench import Bench, Shelf
from gradcase.jobs.ranges.library import Library
from gradcase.jobs.ranges.patched_copy import DoesNotApply, write_patched_copy
from gradcase.launch.observations import Observation, make_task
from gradcase.results.patches import Patch, current_patch, patch_digest, record_patch
from gradcase.results.probes import judge_probe
from gradcase.results.verdicts import judge_cell


def prove_in_library(case: Case, library: Library, shelf: Shelf, results: Path) -> Patch | None:
    """None if there was nothing new to prove."""
    probes = library.runs.cases[case.name].releases
    faulty = [version for version, probe in probes.items() if probe.state == "bug"]
    if not faulty or _is_recorded(case, faulty[-1], results):
        return None
    setting = library.setting_of(case, Version(faulty[-1]), shelf)
    folders = shelf.install(library.name, setting.overlay, setting.torch)
    diff, refusal = _prove(case, shelf, folders[0], folders, setting.overlay, setting.torch)
    patch = Patch(patch_digest(case), library.name, faulty[-1], setting.torch, diff, refusal)
    record_patch(results, case, patch)
    return patch


def prove_in_column(case: Case, torches: Sequence[str], bench: Bench, results: Path) -> Patch | None:
    """For torch and torchvision, on the newest of `torches` on which the case declares the bug."""
    faulty = [torch for torch in torches if case.meta.full.expected(torch, "cpu").repro == "bug"]
    if not faulty:
        return None
    column, library = bench.column(faulty[-1]), case.packages[0]
    versions = {each.name: each.version for each in column.conda + column.pypi} | {"torch": column.torch}
    if _is_recorded(case, versions[library], results):
        return None
    installed = bench.backend.prefix(column) / "lib" / f"python{column.python}" / "site-packages"
    with bench.shelf() as shelf:
        diff, refusal = _prove(case, shelf, installed, [], Overlay(column.python), column.torch)
    patch = Patch(patch_digest(case), library, versions[library], column.torch, diff, refusal)
    record_patch(results, case, patch)
    return patch


def _is_recorded(case: Case, version: str, results: Path) -> bool:
    recorded = current_patch(results, case)
    return bool(recorded and recorded.version == version)


def _prove(
    case: Case, shelf: Shelf, installed: Path, folders: Sequence[Path], overlay: Overlay, torch: str
) -> tuple[str, str | None]:
    """The diff, and why it is refused. The case's own fix plays no part: both sides run its repro."""

    def observe(side: Side, path: Sequence[Path], repro_cuts: int | None = None) -> Observation:
        task = make_task(case, "full", side, "cpu", path=str(case.path), repro_cuts=repro_cuts)
        task = replace(task, function=case.function("full", "repro"), needs=(), explain=False)
        return shelf.run(path, overlay, torch, [task], [])[0]

    with scratch_folder() as scratch:
        try:
            diff = write_patched_copy(installed, case.meta.patch, scratch / "patched")
        except DoesNotApply as reason:
            return "", str(reason)
        repro = observe("repro", folders)
        without_autograd = repro.evidence.without_autograd
        fix = observe(
            "fix", [scratch / "patched", *folders], without_autograd.cuts if without_autograd else None
        )
    cell = judge_cell(case, "full", torch, "cpu", {"repro": repro, "fix": fix})
    if judge_probe(case, [repro]).state != "bug":
        return diff, f"the release without the patch is {cell.repro}"
    detail = cell.details["fix"]
    return (
        diff,
        None if cell.fix == "ok" else f"the patched copy is {cell.fix}: {detail.why or detail.message}",
    )
