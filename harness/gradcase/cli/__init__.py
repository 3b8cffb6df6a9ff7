"""The command line. Each command is a module: `add_arguments(parser)`, and `run` with each option."""

from __future__ import annotations

import argparse
import atexit
import errno
import gc
import importlib
import io
import os
import signal
import sys
from typing import Sequence

from gradcase.base.errors import GradcaseError, InputError, SetupError

# Only the module of the chosen command is imported, which keeps the small commands quick.
COMMANDS = {
    "run": ("run", "run cases on pinned torch releases, or in your own interpreter"),
    "list": ("listing", "list the cases and the releases that they affect"),
    "show": ("show", "show one case: cause, error, fix and results"),
    "match": ("match", "find the cases that fit a pasted traceback"),
    "audit": ("audit", "say which known bugs your libraries have, and which versions mend them"),
    "explain": ("explain", "run a script and name the line that wrote in place"),
    "fix": ("fix", "patch the line that wrote in place, and verify the patch"),
    "try": ("trying", "run your script on several torch releases"),
    "check-gpu": ("check_gpu", "run the corpus, explain and fix on this GPU, in under ten minutes"),
    "new": ("new", "write a new case from the template, or from a failing script"),
    "report": ("report", "write the tables and the matrix page from recorded results"),
    "export": ("export", "write the faulty programs as scripts, to measure other tools on"),
    "lock": ("lock", "pin the environments of releases and of the cases' libraries"),
    "ranges": ("ranges", "measure which releases of each library have its cases' bugs"),
    "envs": ("envs", "list or remove the installed environments"),
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # for a terminal that lacks a character
    gc.set_threshold(100_000)  # reading results makes many objects, and little garbage
    atexit.register(gc.freeze)  # or Python would search them all for it as it ends
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _dispatch(words)
    except GradcaseError as error:
        return _report(error)
    except KeyboardInterrupt:
        print("\ngradcase: interrupted", file=sys.stderr, flush=True)
        sys.stdout.flush()
        os._exit(130)  # without waiting for a download in another thread
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return _report(SetupError(f"The disk is full: {error}.", "Free some space and run again."))
        return _report(InputError(f"{error}.", "Check that the path exists and that you may use it."))


def _dispatch(words: list[str]) -> int:
    if sys.version_info < (3, 10):
        raise InputError(
            "The gradcase command needs Python 3.10 or newer.",
            f"Install it in a newer Python and pass --python {sys.executable}.",
        )
    parser = argparse.ArgumentParser(
        prog="gradcase", description="PyTorch in-place autograd bugs, on every torch release."
    )
    if "--version" in words[:1]:  # the look-up is slow
        from importlib.metadata import version

        print(f"gradcase {version('gradcase')}")
        return 0
    parser.add_argument("--version", action="store_true", default=argparse.SUPPRESS, help="print the version")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, (module_name, summary) in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if words[:1] == [name]:
            module = importlib.import_module(f"gradcase.cli.{module_name}")
            module.add_arguments(subparser)
    options = vars(parser.parse_args(words))
    return int(module.run(**options))


def _report(error: GradcaseError) -> int:
    print(f"gradcase: {error.cause}\n  {error.next_step}", file=sys.stderr)
    return error.exit_status
