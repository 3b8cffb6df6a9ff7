"""Mounts a disk below a read-only folder while a confined program runs, and prints what is then on it."""

import subprocess
import sys
from pathlib import Path

from gradcase.base.progress import SILENT
from gradcase.environments.own import OwnEnvironment
from gradcase.launch.confinement import mounts
from gradcase.launch.confinement.bubblewrap import find_bubblewrap
from gradcase.launch.confinement.folders import Folders
from gradcase.launch.confinement.overlay import Overlaid
from gradcase.launch.confinement.room import Booking
from gradcase.launch.program import Program

WRITER = """
import os, sys, time
print(flush=True)
while not os.path.exists(sys.argv[1]):
    time.sleep(0.01)
open(sys.argv[1], "w").write("lost")
"""

here = Path.cwd()
for name in ("project", "scratch/room", "scratch/compiled", "media/disk"):
    (here / name).mkdir(parents=True)
subprocess.run("mount --bind media media && mount --make-shared media", shell=True, check=True)
# As for a user who may write in the project alone.
mounts.Layout.steps = lambda _: {Path("/"): "read-only", here / "project": "overlaid"}
layout = mounts.Layout(mounts.current_mounts(), [here / "project"], is_privileged=False)
booking = Booking(
    Program("", [], is_module=True),
    OwnEnvironment(sys.executable),
    Folders([here / "project"], [], []),
    here / "scratch/room",
    here / "scratch/compiled",
    is_apart=True,
    is_offline=True,
)
room = Overlaid(booking, bubblewrap=find_bubblewrap(SILENT), layout=layout)
room.journal.touch()
checkpoint = here / "media/disk/best.pt"
guest = room.start(None, ["-c", WRITER, str(checkpoint)], stdout=subprocess.PIPE)
assert guest.process.stdout.readline()
(here / "stick").mkdir()
(here / "stick/best.pt").write_text("precious")
subprocess.run(["mount", "--bind", "stick", "media/disk"], check=True)
guest.process.wait(60)
print(checkpoint.read_text())
