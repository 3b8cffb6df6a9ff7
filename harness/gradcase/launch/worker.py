"""The host's end of one worker process. Groups may be sent from several threads at once."""

from __future__ import annotations

import contextlib
import itertools
import subprocess
import tempfile
import threading
from concurrent.futures import Future
from typing import Any, Dict, List, Optional, Sequence

import msgspec

from gradcase.base import releases
from gradcase.base.errors import SetupError
from gradcase.base.package import GUEST
from gradcase.base.workspace import cache_directory
from gradcase.environments.locks.schema import Overlay
from gradcase.environments.protocol import Environment
from gradcase.launch.guest import Guest, bytecode_variables
from gradcase.launch.observations import Observation, Task

# One thread each: cells are the unit of parallelism, and sums then come out the same every time.
_VARIABLES = {
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    **dict.fromkeys(("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "PYTHONUTF8"), "1"),
    "PYTHONHASHSEED": "0",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # fewer pages make each fork and each import quicker
}


_STANDARD = """
    configparser email.message filecmp getopt http.client importlib.metadata mimetypes multiprocessing.pool
    plistlib xml.etree.ElementTree
"""
OUR_MODULES = [
    f"gradcase.guest.{name}"
    for name in ("tracer.attachment", "tracer.self_test", "worker.proof", "record.peaks")
]
_COMPILER = ("torch._functorch.aot_autograd", "torch._inductor.compile_fx")


def preloaded(torch: str, *, compiles: bool = False) -> list[str]:
    """Optimizers and most libraries import these, which takes longer than torch itself."""
    modules = ["torchvision", *_STANDARD.split(), *OUR_MODULES]
    if releases.numeric(torch) < (2,):
        return modules
    return [*modules, "torch._dynamo", "torch.profiler._cupti_monitor", *(_COMPILER if compiles else ())]


class Hello(msgspec.Struct):
    provenance: Dict[str, str] = {}
    installed: Dict[str, str] = {}
    refusal: Optional[str] = None
    failure: Optional[str] = None


class _Reply(msgspec.Struct):
    id: int
    reports: List[Observation]


class Worker:
    def __init__(
        self,
        environment: Environment,
        device: str,
        *,
        overlay: Overlay | None = None,
        preload: Sequence[str] = (),
        distributions: Sequence[str] = (),
        search_path: str | None = None,
    ) -> None:
        """Returns once torch is imported. `distributions` are those whose versions `hello` is to hold."""
        settings: dict[str, Any] = {"device": device, "preload": preload, "distributions": distributions}
        variables = {**_VARIABLES, **({"PYTHONPATH": search_path} if search_path else {})}
        if environment.provenance["backend"] == "local":
            from gradcase.environments.local.store import Store  # pytest's old Pythons lack its libraries

            store = Store(cache_directory())
            settings["bytecode"] = [str(store.path("")), str(store.bytecode)]
            variables.update(bytecode_variables())
        arguments = [environment.visible(GUEST / "boot.py"), "serve", msgspec.json.encode(settings).decode()]
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (closed in `close`)
        streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log}
        self._guest = Guest(environment, overlay, arguments, device=device, variables=variables, **streams)
        process = self._guest.process
        assert process.stdin and process.stdout
        self._requests, self._replies = process.stdin, process.stdout
        self._waiting: dict[int, Future[list[Observation]]] | None = {}
        self._ids = itertools.count()
        self._guard = threading.Lock()
        self.hello = self._await_hello()
        threading.Thread(target=self._read_replies, daemon=True).start()

    def run(
        self, tasks: Sequence[Task], libraries: str | None = None, imports: Sequence[str] = ()
    ) -> list[Observation]:
        reply: Future[list[Observation]] = Future()
        group_id = next(self._ids)
        group = {"id": group_id, "tasks": tasks, "libraries": libraries, "imports": imports}
        with self._guard:
            if self._waiting is None:
                reply.set_result([])
            else:
                self._waiting[group_id] = reply
                with contextlib.suppress(OSError, ValueError):
                    self._requests.write(msgspec.json.encode(group) + b"\n")
                    self._requests.flush()
        reports = reply.result()
        lost = Observation("crash", "the process that watched over the case died")
        return reports + [lost] * (len(tasks) - len(reports))

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._requests.close()
        try:
            self._guest.process.wait(timeout=10)
        except subprocess.TimeoutExpired:
            self._guest.stop()
        self._log.close()

    def _await_hello(self) -> Hello:
        # A sitecustomize or a wrapper script may print before the worker takes the channel.
        line = next((line for line in self._replies if line.startswith(b'{"')), None)
        hello = msgspec.json.decode(line, type=Hello) if line else Hello()
        if hello.provenance:
            return hello
        self._log.seek(0)
        complaint = hello.failure or self._log.read().decode(errors="replace")
        self.close()
        if hello.refusal:
            raise SetupError(hello.refusal, "Nothing was run. Use another release, or --device cpu.")
        raise self._guest.start_failure(complaint)

    def _read_replies(self) -> None:
        try:
            for line in self._replies:
                reply = msgspec.json.decode(line, type=_Reply)
                assert self._waiting is not None
                self._waiting.pop(reply.id).set_result(reply.reports)
        finally:
            with self._guard:
                unanswered, self._waiting = self._waiting or {}, None
            for waiting in unanswered.values():
                waiting.set_result([])
            self._replies.close()
