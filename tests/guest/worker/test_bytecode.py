import os
import subprocess
import sys

PROGRAM = """
import sys
from gradcase.guest.worker import bytecode
sys.dont_write_bytecode = False
bytecode.share(sys.argv[1], sys.argv[2])
sys.path.insert(0, sys.argv[3])
import library
print(library.answer(), library.answer.__code__.co_filename)
"""


def test_equal_files_share_their_bytecode_and_keep_their_own_path(tmp_path):
    def imported(name, answer):
        (folder := tmp_path / "envs" / name).mkdir(parents=True)
        (source := folder / "library.py").write_text(f"def answer(): return {answer}")
        os.utime(source, (1, 1))  # with the same size and time, Python's own check cannot tell them apart
        command = [sys.executable, "-c", PROGRAM, tmp_path / "envs", tmp_path / "pool", folder]
        assert subprocess.check_output(command, text=True) == f"{answer} {source}\n"
        return next(folder.rglob("*.pyc")).stat().st_ino

    assert imported("first", 1) == imported("same", 1) != imported("other", 2)
