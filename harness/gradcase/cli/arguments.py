"""Options that several commands share."""

from __future__ import annotations

import argparse
import os
from typing import TYPE_CHECKING

from gradcase.errors import InputError
from gradcase.workspace import Workspace, cache_directory

if TYPE_CHECKING:
    from gradcase.environments.protocol import Backend, Progress


def positive(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 100_000:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 100000")
    return int(text)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def add_environment_arguments(parser: argparse.ArgumentParser, default_releases: str) -> None:
    parser.add_argument(
        "--torch", type=str, metavar="RELEASES", help=f"as 1.9,1.10.2 or all (default: {default_releases})"
    )
    parser.add_argument(
        "--backend", type=str.lower, choices=("local", "docker"), default="local", help="default: local"
    )
    parser.add_argument(
        "--device", type=str.lower, choices=("cpu", "cuda"), default="cpu", help="default: cpu"
    )
    parser.add_argument("--prune", action="store_true", help="remove each environment once it has been used")
    parser.add_argument(
        "--build", choices=("cpu", "cuda"), help="which locked build of torch (default: the device's)"
    )


def add_json_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--json", action="store_true", help="print one JSON document; all else goes to stderr"
    )


def build_of(args: argparse.Namespace) -> str:
    """`--build cuda --device cpu` tries the CUDA locks where there is no GPU."""
    if args.build == "cpu" and args.device == "cuda":
        raise InputError("A CPU build cannot run on --device cuda.", "Drop --build cpu.")
    return str(args.build or args.device)


def make_backend(args: argparse.Namespace, workspace: Workspace, progress: Progress) -> Backend:
    if args.backend == "docker":
        from gradcase.environments.docker import DockerBackend

        return DockerBackend(workspace.docker, args.device, progress)
    from gradcase.environments.local import LocalBackend
    from gradcase.environments.store import Store

    return LocalBackend(Store(cache_directory()), progress)
