"""In each Python of a confined run: makes ordinary code work there, and tells the host why it failed.

No safety rests on this module.
"""

from __future__ import annotations

import atexit
import builtins
import contextlib
import errno
import functools
import importlib.machinery
import os
import pathlib
import shutil
import sys
from typing import Any, Callable, Dict, List, NamedTuple, Optional

from gradcase.guest.after_import import after_import
from gradcase.guest.warden import tree
from gradcase.wire.journal import Journal
from gradcase.wire.orders import Refusal


class Surroundings(NamedTuple):
    directory: str
    """The user's working directory, of which the run's may be a copy."""
    project: List[str]
    """The project's folders, and their copies."""
    tree: Optional[str]
    """The copy of the user's folders, if the run has one."""
    patched: Dict[str, str]
    """Each patched file, and where its new text is."""
    is_apart: bool
    is_offline: bool
    bytecode_homes: List[str]
    """The folders of the cache in which bytecode is worth keeping."""
    shared: str
    """A folder that the host reads afterwards."""


BYTECODE = "bytecode"
_PLAIN = (
    RuntimeError,
    TypeError,
    ValueError,
    AttributeError,
    ImportError,
    NameError,
    IndexError,
    ArithmeticError,
)


def settle_in(journal: Journal, where: Surroundings) -> None:
    atexit.register(_report_uncaught, journal, os.getpid())
    if where.is_offline:
        after_import("socket", functools.partial(_report_unknown_hosts, journal))
    if where.is_apart:
        keep_bytecode(where)
        _serve_patched_sources(where.patched)
        _rename_by_copying()
    if where.tree:
        sys.path[:] = [_in_copy(entry, where) for entry in sys.path]
        if os.name == "posix":
            _stay_in_the_copy(where.tree)


def origin_of(error: BaseException) -> dict[str, Any]:
    """An error is `plain` if it and its causes are of the kinds that a computation raises."""
    chain: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and not any(cause is seen for seen in chain):
        chain.append(cause)
        cause = cause.__cause__ or cause.__context__
    return {
        "text": "\n".join(f"{type(each).__name__}: {str(each)[:2000]}" for each in chain),
        "is_plain": all(
            hasattr(builtins, type(each).__name__) and isinstance(each, _PLAIN) for each in chain
        ),
    }


def keep_bytecode(where: Surroundings) -> None:
    """The host stores that of gradcase and of the pinned libraries, or each run would compile them again."""
    loader: Any = importlib.machinery.SourceFileLoader
    set_data = getattr(loader.set_data, "__wrapped__", loader.set_data)

    @functools.wraps(set_data)
    def set_data_aside(self: Any, path: str, data: bytes, **options: Any) -> None:
        for number, home in enumerate(where.bytecode_homes):
            if tree.is_under(path, home):
                aside = os.path.join(where.shared, BYTECODE, str(number))
                set_data(self, os.path.join(aside, os.path.relpath(path, home)), data)

    loader.set_data = set_data_aside


def _report_uncaught(journal: Journal, owner: int) -> None:
    if os.getpid() == owner and (error := getattr(sys, "last_value", None)) is not None:
        journal.write("uncaught", origin_of(error))


def _report_unknown_hosts(journal: Journal, socket: Any) -> None:
    """The warden sees only the name server's address."""
    look_up = socket.getaddrinfo

    @functools.wraps(look_up)
    def getaddrinfo(host: Any, port: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return look_up(host, port, *args, **kwargs)
        except socket.gaierror:
            if host != socket.gethostname():
                journal.write("refused", Refusal("connection", f"{host}:{port}" if port else str(host)))
            raise

    socket.getaddrinfo = getaddrinfo


def _serve_patched_sources(patched: dict[str, str]) -> None:
    """Past any stored bytecode, and to an import that finds the real file and not the copy."""
    loader: Any = importlib.machinery.SourceFileLoader
    get_code = loader.get_code

    def get_patched_code(self: Any, name: str) -> Any:
        copy = patched.get(os.path.realpath(self.path))
        return self.source_to_code(self.get_data(copy), self.path) if copy else get_code(self, name)

    if patched:
        loader.get_code = get_patched_code


def _rename_by_copying() -> None:
    """An overlay cannot rename a folder that was there before it, nor move a file to another overlay."""

    def with_fallback(rename: Callable[..., None]) -> Any:
        def renaming(src: Any, dst: Any, **folders: Any) -> None:
            try:
                rename(src, dst, **folders)
            except OSError as error:
                if error.errno != errno.EXDEV or any(each is not None for each in folders.values()):
                    raise
                _move(src, dst)

        # Like a built-in, and unlike a function, this does not become a method when a class holds it.
        return functools.update_wrapper(_Unbound(renaming), rename)

    for name in ("rename", "replace"):
        setattr(os, name, with_fallback(getattr(os, name)))
        if hasattr(pathlib, "_NormalAccessor"):  # before Python 3.11
            setattr(pathlib._NormalAccessor, name, getattr(os, name))  # noqa: SLF001


class _Unbound:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)


def _move(source: Any, destination: Any) -> None:
    is_folder = os.path.isdir(source) and not os.path.islink(source)
    with contextlib.suppress(FileNotFoundError):
        (os.rmdir if is_folder else os.unlink)(destination)
    if is_folder:
        shutil.copytree(source, destination, symlinks=True)
        shutil.rmtree(source)
    else:
        shutil.copy2(source, destination, follow_symlinks=False)
        os.unlink(source)


def _in_copy(entry: str, where: Surroundings) -> str:
    """An editable install names the project by its real path."""
    copy = f"{where.tree}{os.path.splitdrive(entry)[1]}"
    is_the_projects = tree.is_under(entry, *where.project) and not tree.is_under(
        entry, sys.prefix, sys.base_prefix
    )
    return copy if is_the_projects and os.path.isdir(copy) else entry


def _stay_in_the_copy(copy: str) -> None:
    """Code that follows links by itself would reach the real files, which it may not write."""

    def copying_first(function: Callable[..., Any]) -> Any:
        @functools.wraps(function)
        def on_the_copy(*args: Any, **kwargs: Any) -> Any:
            if args and isinstance(args[0], (str, os.PathLike)) and kwargs.get("dir_fd") is None:
                tree.resolve(os.path.join(os.getcwd(), args[0]), copy, True, os.getpid())
            return function(*args, **kwargs)

        return on_the_copy

    def leading_back(resolve: Callable[..., Any]) -> Any:
        def resolving(path: Any, *args: Any, **kwargs: Any) -> Any:
            found = resolve(path, *args, **kwargs)
            real = os.fsdecode(found)
            has_left = tree.is_under(os.fsdecode(os.path.abspath(path)), copy) and not tree.is_under(
                real, os.path.dirname(copy), *tree.KERNELS_FOLDERS
            )
            is_mirrored = (
                has_left and not isinstance(found, bytes) and os.path.lexists(f"{copy}/{real.split('/')[1]}")
            )
            return type(found)(copy + real) if is_mirrored else found

        return functools.wraps(resolve)(resolving)

    shutil.rmtree = copying_first(shutil.rmtree)
    after_import("sqlite3", lambda sqlite: setattr(sqlite, "connect", copying_first(sqlite.connect)))
    os.path.realpath = leading_back(os.path.realpath)
    pathlib.Path.resolve = leading_back(pathlib.Path.resolve)  # type: ignore[method-assign]
