"""The script, module or command that a user names, and the one environment that it is to run in."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import NamedTuple, Sequence

from gradcase.base.errors import InputError
from gradcase.base.package import GUEST
from gradcase.base.progress import Progress
from gradcase.cases.scripts import read_script
from gradcase.environments import gpu, own
from gradcase.environments.choice import Choice
from gradcase.environments.local.builds import RunInstaller, run_unconfined
from gradcase.environments.locks.schema import Overlay
from gradcase.environments.protocol import Environment


class Program(NamedTuple):
    name: str
    arguments: Sequence[str]
    is_module: bool
    is_command: bool = False
    """It is any program, which starts Python by itself."""
    first_on_path: str = ""

    @property
    def is_pytest(self) -> bool:
        return self.is_module and self.name == "pytest"

    @property
    def script(self) -> Path | None:
        return None if self.is_module or self.is_command else Path(self.name)

    def words(self, environment: Environment) -> list[str]:
        """Python's arguments. A script keeps the path that was typed, unless that means nothing there."""
        if self.is_command:
            return [environment.visible(GUEST / "command.py"), self.first_on_path, self.name, *self.arguments]
        if self.is_module:
            return ["-m", self.name, *self.arguments]
        path = Path(self.name).absolute()
        name = self.name if environment.visible(path) == str(path) else environment.visible(path)
        return [*["--"] * name.startswith("-"), name, *self.arguments]


def read_program(
    words: Sequence[str], is_module: bool, command: str, choice: Choice | None = None
) -> Program:
    """Given a `choice`, what follows `--` may be any command."""
    is_set_apart = words[:1] == ["--"]
    words = words[is_set_apart:]
    if not words:
        raise InputError(
            "No script was given.", f"Run: gradcase {command} train.py, or gradcase {command} -m pkg.train"
        )
    if is_module:
        return Program(words[0], words[1:], True)
    script = Path(words[0])
    if script.suffix == ".ipynb":
        raise InputError(
            f"{script} is a notebook.", "In it, run `%load_ext gradcase` and then `%explain on`."
        )
    if _is_python(script) and not (is_set_apart and script.suffix != ".py" and shutil.which(words[0])):
        return Program(words[0], words[1:], False)
    if choice and is_set_apart and script.suffix != ".py":
        python = choice.python and own.chosen_python(choice.python, "Give --python an interpreter's path.")
        return Program(words[0], words[1:], False, True, os.path.dirname(python or ""))
    is_torchrun = words[0] == "torchrun"  # which may be on PATH only in the chosen environment
    if script.suffix == ".py" or not (is_torchrun or script.is_file() or shutil.which(words[0])):
        ways = "-m MODULE, or -- COMMAND" if choice else "or -m MODULE"
        raise InputError(f"There is no script {script}.", f"Give the path of a Python file, {ways}.")
    launcher = "torch.distributed.run" if is_torchrun else "MODULE"
    raise InputError(
        f"{script} is not a Python script.",
        f"Run: gradcase {command} " + (f"-- {shlex.join(words)}" if choice else f"-m {launcher} ..."),
    )


def _is_python(script: Path) -> bool:
    if not script.is_file():
        return (script / "__main__.py").exists() or script.is_fifo()
    with script.open("rb") as file:
        first_line = file.readline(300)
    is_for_a_shell = script.suffix == ".sh" or re.match(rb"#!(?!.*python).*sh\b", first_line)
    return script.suffix == ".py" or not (is_for_a_shell or first_line.startswith(b"\x7fELF"))


def environment_for(
    program: Program,
    requirements: Sequence[str],
    choice: Choice,
    progress: Progress,
    run_builds: RunInstaller = run_unconfined,
) -> tuple[Environment, Overlay | None]:
    """The user's own interpreter, unless the choice or the requirements call for a pinned release."""
    choice.refuse_conflicts({"--with": requirements})
    if choice.torch is None and not requirements and choice.backend == "local":
        if choice.device == "cuda":
            gpu.find_gpus()
        if not program.is_command:
            return own.for_scripts(choice.python), None
        if not shutil.which(program.name, path=os.pathsep.join([program.first_on_path, *os.get_exec_path()])):
            raise InputError(
                f"{program.name} is not a program on PATH.",
                "Activate its environment, or put its interpreter first, as in `-- bash run.sh`.",
            )
        return own.OwnEnvironment(sys.executable), None
    from gradcase.environments.pinned import PinnedReleases  # loads the solvers

    releases = PinnedReleases(choice, requirements, progress, run_builds=run_builds)
    *others, torch = releases.locks.releases(choice.torch)
    if choice.torch is None:
        progress.notice(f"Using the pinned torch {torch}. Choose another with --torch.")
    elif others:
        raise InputError(f"--torch {choice.torch} names several releases.", "Name one, such as 1.10.")
    script = program.script and program.script.absolute()
    build = releases.foresee(torch)
    try:
        if script and script.is_file() and (declared := read_script(script)).requirements:
            with_its_own = PinnedReleases.for_program(
                declared, choice, requirements, [], progress, run_builds=run_builds
            )
            build, releases = with_its_own.foresee(torch), with_its_own
    except InputError as error:  # the script may well run without them
        progress.notice(f"The script's own list of dependencies is ignored: {error.cause}", "yellow")
    releases.announce([build])
    build = releases.resolve(torch)
    return releases.prepare_for_project(build, [script.parent] if script else []), build.overlay
