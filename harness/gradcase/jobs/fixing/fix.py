"""From a script to a verified patch, or to the reason that there is none."""

from __future__ import annotations

from pathlib import Path
from typing import Iterator, Sequence

from gradcase.base.progress import Progress
from gradcase.base.workspace import library_root
from gradcase.cases.corpus import load_corpus
from gradcase.environments.choice import Choice
from gradcase.jobs.fixing import agreement
from gradcase.jobs.fixing.answer import Answer, Cost
from gradcase.jobs.fixing.files import Originals
from gradcase.jobs.fixing.reference import DEFAULT_STEPS, PATIENCE, SECONDS, Reference
from gradcase.jobs.fixing.search import Found, Search
from gradcase.launch.confinement.room import Patched
from gradcase.launch.confinement.runs import Confinement
from gradcase.launch.fix_runs import FixRun, FixRuns
from gradcase.launch.program import Program, environment_for
from gradcase.results.acceptance import read_acceptance
from gradcase.results.matrix import recorded_matrix
from gradcase.wire.findings import Finding
from gradcase.wire.fix_settings import Extent, Meaning

_MOST_NEIGHBOURS = 200
_CONFINED = "The script will run several times. It cannot change your files or reach a server."
_NETWORKED = (
    "The script will run several times. It cannot change your files, and reaches its servers each time."
)
_UNCONFINED = (
    "The script will run several times, each in a temporary copy of this folder. "
    "Whatever else it does, such as writing elsewhere or logging to a server, happens each time."
)
_STEP_ORDER = (
    "The later loss gets its gradients from the weights as they were before the step, as its forward pass "
    "saw them. To train it against the new weights, run that forward pass again after the step."
)
_TRUNCATED = (
    "The gradient ends at the state that each step takes over, as in truncated backpropagation through time."
)
_BEYOND = (
    "The script's own values are wrong at {}, so no run shows what it should compute, and no patch can be "
    "verified. Follow the advice of `gradcase explain`, or accept the finding with a comment, "
    "and run this again."
)
_LEAF = {
    "update": "The write at {} is taken for a lasting change of the leaf, which autograd is not to see.",
    "forward": "The write at {} is taken for a part of the forward pass, and is differentiated.",
}


def fix(
    program: Program,
    requirements: Sequence[str],
    choice: Choice,
    *,
    hide_gpus: bool,
    steps: int | None,
    progress: Progress,
) -> Answer:
    acceptance = read_acceptance(Path.cwd())
    originals = Originals()
    script = [] if program.is_module else [Path(program.name).resolve()]
    others = [
        path
        for path in (*script, *sorted(Path.cwd().glob("*.py"))[:_MOST_NEIGHBOURS])
        if originals.any_file(path)
    ]
    with Confinement(program, choice, progress) as confinement:
        environment, overlay = environment_for(program, requirements, choice, progress)
        progress.notice(
            _UNCONFINED if choice.unconfined else _NETWORKED if choice.allow_network else _CONFINED
        )
        runs = FixRuns(confinement, environment, overlay, "cpu" if hide_gpus else None)
        runs.prepare_to_fork([path for path in script if path.is_file()])
        progress.notice("Looking for in-place writes", "dim")
        extent = Extent(0, steps or DEFAULT_STEPS, seconds=0 if steps else 2 * SECONDS)
        traced = runs.run("trace", {}, extent, Meaning(), PATIENCE)
        findings = traced.mendable
        acceptance.apply(traced.session)
        beyond = [each for each in traced.session.findings if each.spoils_values]
        warned = [f"Warning: {_short(each.place)}: {each.summary}." for each in traced.session.warnings]
        if beyond:
            return Answer(
                "none", _BEYOND.format(_short(beyond[0].place)), traced.session.findings, notes=warned
            )
        if not findings:
            return _without_findings(traced)._replace(notes=warned)
        if not any(process.runs_alone or process.set_variables for process in traced.processes):
            runs.fork_from_now_on()
        progress.notice("Making the reference run", "dim")
        reference = Reference(runs, traced, steps)
        found = Search(reference, originals.users_file, others, progress).mend(findings)
        in_library = [
            each
            for each in (*findings, *found.mended, found.left)
            if each and each.write and library_root(Path(each.write.file))
        ]
        answer = _judged(found, findings, reference, originals, progress)
        if in_library and (found.left or found.is_last_resort):
            progress.notice("Trying patches to the library, without touching it", "dim")
            upstream = Search(reference, originals.any_file, others, progress).mend(findings)
            if not upstream.left and not reference.missing and not _plain_run(reference, upstream.patched):
                answer = answer._replace(library_edits=originals.edits(upstream.patched))
        return answer._replace(
            notes=[*answer.notes, *warned, *dict.fromkeys(_releases_that_mend(in_library))]
        )


def _without_findings(traced: FixRun) -> Answer:
    if traced.blocked:
        return Answer(
            "none", f"The script could not be checked: {traced.blocked}.", complaints=traced.complaints
        )
    if traced.failure:
        reason = f"The script fails for a reason other than an in-place write: {traced.failure}"
        return Answer("none", reason, complaints=traced.complaints)
    if not traced.passes:
        ending = "was stopped before" if traced.has_stalled else "ended without"
        return Answer(
            "none", f"Nothing was checked, since the script {ending} a backward pass.", complaints=""
        )
    stopped = any(process.stopped for process in traced.processes)
    extent = (
        f"the first {traced.passes:,} backward passes; --steps N looks further"
        if stopped
        else f"its {traced.passes:,} backward passes; it was stopped when no more came"
        if traced.has_stalled
        else "the whole run"
    )
    unseen = f" Not seen: {'; '.join(traced.session.unseen)}." if traced.session.unseen else ""
    return Answer("clean", f"No in-place write spoils a gradient in {extent}.{unseen}")


def _judged(
    found: Found, findings: Sequence[Finding], reference: Reference, originals: Originals, progress: Progress
) -> Answer:
    if found.left:
        tried = (
            f"The first that was tried was refused: {found.refusal}."
            if found.refusal
            else "None fits that line."
        )
        where = found.left.place
        is_installed = where and library_root(Path(where.file))
        library = ", in an installed library" if is_installed else ""
        reason = f"No patch to your files mends the write at {_short(where)}{library}. {tried}"
        return Answer("none", reason, findings)
    unverified = Answer("unverified", "", found.mended, originals.edits(found.patched))
    if reference.missing:
        return unverified._replace(
            reason=f"{reference.missing} The patch stops the error, and may change the training."
        )
    progress.notice("Running the patched script under plain torch", "dim")
    if problem := _plain_run(reference, found.patched):
        return Answer(
            "none", f"The patch that stops the error was refused under plain torch: {problem}.", findings
        )
    if reference.missing:
        return unverified._replace(reason=reference.missing)
    progress.notice("Measuring what the patch costs", "dim")
    notes = list(_meanings(found.mended, reference))
    return unverified._replace(
        outcome="verified", reason=_compared(reference), notes=notes, cost=_cost(reference, found.patched)
    )


def _plain_run(reference: Reference, patched: Patched) -> str | None:
    return reference.disagreement(*reference.side_by_side([("plain", patched)]))


def _cost(reference: Reference, patched: Patched) -> Cost | None:
    if reference.run.has_stalled and reference.run.passes < reference.extent.detail_to:
        return None  # the wait would be timed too
    runs = reference.side_by_side([("measure", {}), ("measure", patched)], in_detail_only=True)
    if any(run.failure or not run.processes for run in runs):
        return None
    faulty, fixed = (run.processes[0] for run in runs)
    return Cost((faulty.peak_bytes, fixed.peak_bytes), (faulty.seconds, fixed.seconds))


def _compared(reference: Reference) -> str:
    process, extent = reference.run.processes[0], reference.extent
    assert process.record
    first, last = extent.detail_from + 1, min(extent.detail_to, process.passes)
    passes = (
        f"backward passes {first} to {last}"
        if last > first
        else f"backward pass {last}"
        if last
        else "no backward pass"
    )
    text = (
        f"The patched script agrees with the reference run to {agreement.TOLERANCE:g} in every loss, "
        f"gradient, parameter, buffer and optimizer state (tensors found: {len(process.record.tensors):,}), "
        f"over {passes}."
    )
    if process.passes > last:
        text += f" After pass {process.passes:,} their values agree to {agreement.LATE_TOLERANCE:g}."
    if reference.printed_lines:
        text += f" They print the same (lines compared: {reference.printed_lines:,})."
    if reference.run.has_stalled:
        return f"{text} The script did not end, so the runs were stopped when no more backward passes came."
    return text + (" The runs were stopped there; --steps N goes further." if process.stopped else "")


def _meanings(mended: Sequence[Finding], reference: Reference) -> Iterator[str]:
    if any(finding.mechanism == "step-before-backward" for finding in mended):
        yield _STEP_ORDER
    if reference.meaning.truncates:
        yield _TRUNCATED
    yield from (_LEAF[meaning].format(_short(place)) for place, meaning in reference.leaf_writes)


def _releases_that_mend(findings: Sequence[Finding]) -> Iterator[str]:
    matrix = recorded_matrix(load_corpus()) if findings else None
    for case in matrix.cases if matrix else ():
        lines = matrix.lines(case, "full") if matrix and case.meta.full.fix_is_a_release else None
        known = lines and lines.write
        if known and any(
            f.write and f.write.file.endswith(known.file) and f.write.source == known.source for f in findings
        ):
            old, new = (case.meta.full.requirements(side).pypi for side in ("repro", "fix"))
            release = ", ".join(pin for pin in new if pin not in old)
            yield f"{release} mends this line: gradcase show {case.name}"


def _short(place: object) -> str:
    return str(place).removeprefix(f"{Path.cwd()}/")
