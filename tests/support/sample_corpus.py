"""A small corpus with made-up results, which the reports are tested on."""

import json
import shutil

from msgspec.structs import replace

from gradcase.base.places import Place
from gradcase.base.workspace import Workspace
from gradcase.cases.corpus import load_corpus
from gradcase.environments.locks.folder import LockFolder
from gradcase.launch.observations import Lines
from gradcase.results import files
from gradcase.results.matrix import load_matrix
from gradcase.results.verdicts import Cell, Detail, Expected

TORCHVISION = {"1.9.1": "0.10.1", "1.10.2": "0.11.3", "2.5.1": "0.20.1", "2.13.0": "0.28.0"}
RELEASES = list(TORCHVISION)
COLUMNS = 'default = ["1.9", "1.10", "2.13"]\n[columns]\n' + "".join(
    f'"{release}" = {{ python = "3.10", torchvision = "0" }}\n' for release in RELEASES
)
HOSTILE = '=SUM(1) </script><img src="x" onerror="document.title=1"> a|b *c* [d](e) &amp; {{ 7 }}'


def version_error(node="ReluBackward0", shape="2, 8, 4, 4", version=1, kind="Float"):
    return (
        "RuntimeError: one of the variables needed for gradient computation has been modified by an inplace "
        f"operation: [torch.{kind}Tensor [{shape}]], which is output 0 of {node}, is at version {version}; "
        "expected version 0 instead."
    )


VIEW_ERROR = (
    "RuntimeError: Output 0 of UnbindBackward0 is a view and is being modified inplace. "
    "This view is the output of a function that returns multiple views."
)
SOURCE = '''\
{metadata}
"""{cause}

Fix: add out of place, with `y = y + x`.
"""
import {module}


def add_in_place(y, x):
    y += x
    return y


def add_out_of_place(y, x):
    y = y + x
    return y


def build(device, add):
    return {{"step": add}}


def repro(device):
    return build(device, add_in_place)


def fix(device):
    return build(device, add_out_of_place)

'''
MINIMAL = "minimal_repro = repro\nminimal_fix = fix\n"


class Sample:
    """A checkout in a folder, to which cases are added with their results."""

    def __init__(self, root):
        self.workspace = Workspace(root, is_checkout=True)
        self.root, self.results = root, root / "results"
        for folder in ("cases", "locks", "results"):
            (root / folder).mkdir(parents=True)
        (root / "locks" / "columns.toml").write_text(COLUMNS)

    def add(self, name, *, full, minimal=None, error=None, match="modified", frames=(), **about):
        """`full` and `minimal` give a verdict, or repro/fix, for each release; a dot is no cell."""
        level = about.pop("level", "")
        code = {"cause": about.pop("cause", "ReLU keeps its result."), "module": about.pop("module", "torch")}
        bug = f'error = {{ type = "RuntimeError", match = {json.dumps(match)}, phase = "backward" }}'
        lines = [f"{key} = {json.dumps(value)}" for key, value in {"title": name, **about}.items()]
        lines += ["[tool.gradcase.full]", bug if error else 'silent = "gradients"', *level.splitlines()]
        lines += ["[tool.gradcase.minimal]", bug] if minimal else []
        lines = ["/// script", "[tool.gradcase]", "format = 1", *lines, "///"]
        source = SOURCE.format(metadata="\n".join(f"# {line}" for line in lines), **code)
        (self.root / "cases" / f"{name}.py").write_text(source + MINIMAL * bool(minimal), encoding="utf-8")
        [case] = [case for case in self.cases() if case.name == name]
        for level_name, row in {"full": full, "minimal": minimal or ""}.items():
            for torch, verdicts in zip(RELEASES, row.split()):
                if verdicts != ".":
                    cell = _cell(case, level_name, torch, verdicts, error, frames)
                    found = {"backend": "local", "torch": torch, "torchvision": TORCHVISION[torch]}
                    files.record(self.results, [cell], found)
        return case

    def add_own_gpu_cell(self, case):
        cell = replace(_cell(case, "full", "2.5.1+cu124", "bug", None, ()), device="cuda")
        files.record(self.results, [cell], {"backend": "own", "torch": cell.torch, "gpu": "NVIDIA H100"})

    def edit(self, name):
        with (self.root / "cases" / f"{name}.py").open("a") as source:
            source.write("# edited after it was run\n")

    def cases(self):
        return load_corpus(self.root / "cases")

    def cells(self):
        return [cell for file in files.read_folder(self.results) for cell in file.cells]

    def matrix(self):
        return load_matrix(self.cases(), self.results, LockFolder(self.root / "locks"))

    def copy(self, root):
        twin = Sample(root)
        shutil.copytree(self.root, root, dirs_exist_ok=True)
        return twin


def traceback_of(frames, error):
    lines = [f'  File "{file}", line 7, in {function}\n    {code}' for file, function, code in frames]
    return "\n".join(["Traceback (most recent call last):", *lines, error])


def _cell(case, level, torch, verdicts, error, frames):
    repro, fix = ("n/a", "n/a") if verdicts == "n/a" else [*verdicts.split("/"), "ok"][:2]
    own_file = f"cases/{case.name}.py"
    details = {"repro": Detail(proof="finite-differences"), "fix": Detail(proof="finite-differences")}
    lines = None
    if repro == "bug" and error:
        stack = [(own_file, "step", "loss.backward()"), *(frames if level == "full" else ())]
        details["repro"] = Detail(phase="backward", message=error, traceback=traceback_of(stack, error))
        lines = Lines(write=Place(own_file, 14, "y += x"), saved=Place(own_file, 12, "y = x.relu()"))
    elif repro == "bug":
        details["repro"] = Detail(why="the gradient of leaf 0 is wrong")
    elif repro == "n/a":
        details = {"repro": Detail(), "fix": Detail()}
    reason = "the library has no build" if repro == "n/a" else error if fix == "error" else None
    expected = Expected(repro, "n/a" if repro == "n/a" else "ok")
    return Cell(
        case.name, torch, "cpu", level, repro, fix, expected, reason, details, lines, case.digest, None
    )


def fill(sample):
    sample.add(
        "pyramid_iadd",
        title="PyramidHead adds onto ReLU outputs",
        library="segkit",
        mechanism="saved-output",
        report="https://example.org/segkit/1",
        upstream_fix="https://example.org/segkit/2",
        level='pypi = ["segkit==1.0", "yapf"]\nfix_pypi = ["segkit==1.1", "yapf"]',
        full="ok bug bug n/a",
        minimal="ok bug bug bug",
        error=version_error(),
    )
    sample.add(
        "encoder_dropout",
        title="PointFormer runs a dropout on a ReLU's output",
        library="PointFormer",
        mechanism="saved-output",
        code="reduction",
        full="ok bug bug bug",
        error=version_error(shape="6, 2, 16"),
    )
    sample.add(
        "mask_sum",
        title="A mask head sums three levels",
        library="maskkit",
        mechanism="saved-output",
        full=". . bug bug",
        error=version_error(version=3),
    )
    sample.add(
        "padding_rows",
        title="Padding writes to the rows of a batch",
        library="torchvision",
        module="torchvision",
        mechanism="multi-output-view",
        full="bug ok ok ok",
        minimal="bug bug bug bug",
        error=VIEW_ERROR,
        frames=[("torchvision/detection/transform.py", "batch_images", "padded_row.copy_(one_image)")],
    )
    sample.add("quiet_alias", title="A quiet alias", mechanism="aliasing", full="bug bug bug bug")
    sample.edit("quiet_alias")
    sample.add(
        "hostile_text",
        title=HOSTILE,
        library="@cmd|x",
        cause="<b>Bold</b> <!-- <script>",
        full="bug/error bug bug bug",
        error=f"RuntimeError: sealed buffer 12 was scribbled on {HOSTILE}",
        match=r"sealed buffer \d+ was scribbled on",
    )
    return sample
