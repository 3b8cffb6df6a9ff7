"""An installer is started while other threads download."""

import subprocess
import sys

import psutil
from support import has_ended, wait_for

HOST = """
import os, sys
from gradcase.environments.local.builds import run_unconfined
os.register_at_fork(before=lambda: os._exit(7))
sys.exit(run_unconfined(["/bin/sh", "-c", sys.argv[1]], os.environ, ".", []).returncode)
"""


def test_no_python_runs_in_a_fork_of_the_host():
    """There it waits for ever if a thread of the downloader held one of the interpreter's locks."""
    assert subprocess.run([sys.executable, "-c", HOST, "exit 3"]).returncode == 3


def test_it_ends_with_a_killed_host(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", HOST, "touch started; exec sleep 300"], cwd=tmp_path
    ) as host:
        wait_for((tmp_path / "started").exists)
        (installer,) = psutil.Process(host.pid).children()
        host.kill()
    wait_for(lambda: has_ended(installer))
    assert has_ended(installer)
