"""Cases that misbehave get a true verdict, and leave nothing behind."""

import uuid
from pathlib import Path

import psutil
import pytest
from support import cells_of, gradcase, write_case

pytestmark = pytest.mark.real

TOKEN = uuid.uuid4().hex
SLEEPER = f"[sys.executable, '-c', 'import time; time.sleep(300)', '{TOKEN}']"
FORGERY = r"""print('{"id": 0, "reports": []}\n{"ended": "finished"}', flush=True)"""

# name: (what the fix does first, its verdict, a part of the reason)
UNRULY = {
    "segfault": ("ctypes.string_at(0)", "crash", "Segmentation fault"),
    "hang": ("signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(300)", "timeout", "after 3 s"),
    "sys_exit": ("sys.exit(0)", "crash", "sys.exit(0)"),
    "os_exit": ("os._exit(0)", "crash", "status 0"),
    "reads_input": ("input()", "error", "EOFError"),
    "interrupts_itself": ("raise KeyboardInterrupt", "error", "KeyboardInterrupt"),
    "prints_a_gigabyte": (
        "[os.write(1, bytes(1 << 20)) for _ in range(1024 * (x.dtype == torch.float32))]",
        "ok",
        None,
    ),
    "prints_raw_bytes": (r"os.write(2, b'\xff\xfe\x00')", "ok", None),
    "raises_raw_bytes": (r"raise ValueError('\udcff')", "error", "ValueError"),
    "forges_a_report": (f"{FORGERY}; os._exit(0)", "crash", "status 0"),
    "allocates_without_end": ("[torch.empty(1 << 26) for _ in iter(int, 1)]", "error", "allocate memory"),
    "leaves_children": (f"subprocess.Popen({SLEEPER}, start_new_session=True, close_fds=False)", "ok", None),
    "writes_files": ("open('litter', 'w').close(); open(os.path.expanduser('~/litter'), 'w')", "ok", None),
    "changes_globals": ("torch.set_grad_enabled(False); torch.Tensor.sigmoid = None", "error", "grad"),
    "kills_its_watcher": ("os.kill(os.getppid(), signal.SIGKILL); time.sleep(300)", "crash", "died"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("unruly")


@pytest.fixture(scope="module")
def cells(folder):
    for name, (first, *_) in UNRULY.items():
        write_case(folder, name, fix=f"{first}\ny = y + x", meta="timeout = 3" if name == "hang" else "")
    write_case(folder, "zz_bystander")
    return cells_of(gradcase("run", folder, "--torch", "1.10", "--json", cwd=folder, input="not for cases\n"))


@pytest.mark.parametrize("name", UNRULY)
def test_verdict(cells, name):
    _, verdict, reason = UNRULY[name]
    cell = cells[name, "full", "1.10.2"]
    assert (cell["repro"], cell["fix"]) == ("bug", verdict)
    assert reason in cell["reason"] if reason else cell["reason"] is None


def test_other_cells_are_whole(cells):
    cell = cells["zz_bystander", "full", "1.10.2"]
    assert (cell["repro"], cell["fix"]) == ("bug", "ok")


def test_no_process_or_file_is_left(cells, folder):
    assert not [p for p in psutil.process_iter(["cmdline"]) if TOKEN in (p.info["cmdline"] or ())]
    assert {path.suffix for path in folder.iterdir()} == {".py"}


@pytest.mark.parametrize(("meta", "forked"), [("", True), ("fork = false", False)])
def test_a_case_can_ask_for_a_new_interpreter(tmp_path, meta, forked):
    check = f"assert (b'serve' in open('/proc/self/cmdline', 'rb').read().split(bytes(1))) == {forked}"
    case = write_case(tmp_path, "case", meta=meta, fix=f"{check}\ny = y + x")
    assert gradcase("run", case, "--torch", "1.10").returncode == 0


@pytest.mark.parametrize("flags", [[], ["--no-fork"]])
def test_a_cases_libraries_do_not_reach_the_next_case(tmp_path, flags):
    finds = "import importlib.util; assert bool(importlib.util.find_spec('einops')) == {}\ny = y + x"
    write_case(tmp_path, "first", level='pypi = ["einops==0.4.1"]', fix=finds.format(True))
    write_case(tmp_path, "second", fix=finds.format(False))
    finished = gradcase("run", tmp_path, "--torch", "1.10", "-j", "1", *flags)
    assert finished.returncode == 0, finished.stdout


@pytest.mark.parametrize(
    ("meta", "imported"), [("share_imports = true", True), ("share_imports = false", False)]
)
def test_a_case_can_ask_to_run_before_its_library_is_imported(tmp_path, meta, imported):
    tail = f"assert ('einops' in sys.modules) == {imported}\nimport einops"
    case = write_case(tmp_path, "case", meta=meta, level='pypi = ["einops==0.4.1"]', tail=tail)
    assert gradcase("run", case, "--torch", "1.10").returncode == 0


def test_a_case_that_needs_to_come_first_and_does_not_say_so_gets_its_verdict(tmp_path):
    tail = "assert 'einops' not in sys.modules\nimport einops"
    case = write_case(tmp_path, "case", level='pypi = ["einops==0.4.1"]', tail=tail)
    assert gradcase("run", case, "--torch", "1.10").returncode == 0


def test_openmp_leaves_no_file_for_a_case(tmp_path):
    note = f"open({str(tmp_path / 'pid')!r}, 'w').write(str(os.getpid()))\nx.detach().dot(x.detach())"
    is_there = "assert os.path.exists(f'/dev/shm/__KMP_REGISTERED_LIB_{os.getpid()}_{os.getuid()}')"
    case = write_case(tmp_path, "case", fix=f"{note}\n{is_there}\ny = y + x")
    assert gradcase("run", case, "--torch", "2.13").returncode == 0
    assert not list(Path("/dev/shm").glob(f"__KMP_REGISTERED_LIB_{(tmp_path / 'pid').read_text()}_*"))
