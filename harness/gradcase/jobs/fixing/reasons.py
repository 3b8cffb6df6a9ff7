"""The sentences of `gradcase fix`'s answer."""

from __future__ import annotations

from pathlib import Path
from typing import Iterator, Sequence

from gradcase.base.workspace import library_root
from gradcase.cases.corpus import load_corpus
from gradcase.jobs.fixing.answer import Answer
from gradcase.jobs.fixing.branch import Branch
from gradcase.jobs.fixing.files import Originals
from gradcase.jobs.fixing.meanings import short
from gradcase.jobs.fixing.proposals.choosing import is_about_an_update
from gradcase.jobs.fixing.reference import TOLERANCE, Check, Reference
from gradcase.launch.fix_runs import FixRun
from gradcase.launch.script import NO_TORCH, UNTRACEABLE
from gradcase.results.matrix import recorded_matrix
from gradcase.wire.findings import Finding
from gradcase.wire.numbers import LOGGED, PRINTED
from gradcase.wire.record import PASSES_BEFORE_THE_FAULT

UNCHECKED = "The patch stops the error, and may change the training."
FOR_A_LIBRARY = "The patch is for an installed library, which --write never changes."
_TRUNCATED = (
    "The gradient ends at the state that each step takes over, as in truncated backpropagation through time."
)
_LEAF = {
    "update": "The write at {} is taken for a lasting change of the leaf, which autograd is not to see.",
    "forward": "The write at {} is taken for a part of the forward pass, and is differentiated.",
}


def without_findings(traced: FixRun) -> Answer:
    if traced.blocked:
        return Answer(
            "none", f"The script could not be checked: {traced.blocked}.", complaints=traced.complaints
        )
    if traced.failure and not traced.has_stalled:
        reason = f"The script fails for a reason other than an in-place write: {traced.failure}."
        return Answer("none", reason, complaints=traced.complaints)
    if any(NO_TORCH in each for each in traced.session.unseen):
        return Answer("none", f"Nothing was checked, since {NO_TORCH}. {UNTRACEABLE}", complaints="")
    if not traced.passes:
        ending = "was stopped before" if traced.has_stalled else "ended without"
        return Answer(
            "none", f"Nothing was checked, since the script {ending} a backward pass.", complaints=""
        )
    if not traced.session.engine:
        return Answer(
            "none", f"Nothing was checked. Not seen: {'; '.join(traced.session.unseen)}.", complaints=""
        )
    if traced.has_stalled:
        reason = (
            f"The script did not end, and was stopped when no more backward passes came. Its first "
            f"{traced.passes:,} show no faulty write, but what follows them was not checked."
        )
        return Answer("none", reason, complaints="")
    extent = (
        f"the first {traced.passes:,} backward passes, as --steps asks"
        if traced.is_stopped
        else "the whole run"
    )
    unseen = f" Not seen: {'; '.join(traced.session.unseen)}." if traced.session.unseen else ""
    return Answer("clean", f"No faulty in-place write was found in {extent}.{unseen}")


def without_a_verified_patch(
    branches: Sequence[Branch], findings: Sequence[Finding], reference: Reference, originals: Originals
) -> Answer:
    first = branches[0]
    if first.findings:
        tried = (
            f"The first that was tried was refused: {first.refusal}."
            if first.refusal
            else "None fits that line."
        )
        where = first.findings[0].place
        where = where and originals.own(where, first.patched)
        library = ", in an installed library" if where and library_root(Path(where.file)) else ""
        return Answer(
            "none", f"No patch to your files mends the write at {short(where)}{library}. {tried}", findings
        )
    real = [branch for branch in branches if not branch.is_a_workaround]
    finding = first.decisions[0].finding
    place = short(finding.place)
    if not real:
        opening = f"No patch to your files mends the write at {place}. A workaround hides it."
    elif finding.spoils_values:
        opening = f"{place}: {finding.summary}. No run can show what the script should compute."
    else:
        opening = (
            reference.missing or f"The write at {place} has more than one meaning, so the choice is yours."
        )
    shown = f" {first.doubt}." if first.doubt else ""
    is_plain = reference.missing and len(real) == 1 and not is_about_an_update(finding)
    is_plain = is_plain and not any(map(library_root, real[0].patched))
    edits = originals.edits(real[0].patched) if is_plain else {}
    reason = f"{opening}{shown} --choose NAME checks a choice against its own meaning."
    return Answer("unverified", reason, first.fixed, edits)


def compared(reference: Reference, check: Check, *, is_chosen: bool) -> str:
    run, fault_at = reference.run, reference.trials.fault_at
    process = run.processes[0]
    assert process.record
    first, last = max(0, fault_at - PASSES_BEFORE_THE_FAULT) + 1, process.detailed_steps
    passes = f"backward passes {first:,} to {last:,}" if last > first else f"backward pass {last:,}"
    files = len(process.outputs.keys() - {PRINTED, LOGGED})
    tolerance = check.noise.tolerance if check.noise else TOLERANCE
    text = (
        f"The patched script agrees with the reference run{' of this choice' * is_chosen} to {tolerance:g} "
        "in every loss, gradient, parameter, buffer and optimizer state "
        f"(tensors found: {len(process.record.tensors):,}), over {passes if last else 'no backward pass'}, "
        f"and in the numbers that it prints, logs and saves (files written: {files:,})."
    )
    if noise := check.noise:
        text += f" That tolerance follows the noise between two reference runs: {noise.share:.1g}, "
        text += f"in {noise.precision}."
    if check.remark:
        text += f" {check.remark[0].upper()}{check.remark[1:]}."
    if run.failure:
        return f"{text} The script later fails for another reason, with or without the patch: {run.failure}."
    if run.has_stalled:
        return f"{text} The script did not end, so the runs were stopped when no more backward passes came."
    return text + (" The runs were stopped there; --steps N goes further." if run.is_stopped else "")


def meanings_kept(reference: Reference, originals: Originals) -> Iterator[str]:
    if reference.meaning.truncates:
        yield _TRUNCATED
    for place, meaning in reference.leaf_writes:
        yield _LEAF[meaning].format(short(originals.own(place, reference.patched)))


def of_warnings(warnings: Sequence[Finding]) -> list[str]:
    return [f"Warning: {short(each.place)}: {each.summary}." for each in warnings]


def releases_that_mend(findings: Sequence[Finding]) -> Iterator[str]:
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
