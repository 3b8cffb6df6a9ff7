"""The confinement's rules, without a script."""

import os
import re
from pathlib import Path

import pytest
from support import missing

from gradcase.base.scratch import remove_tree, scratch_folder
from gradcase.guest.warden import kernel
from gradcase.launch.confinement.blame import blame, refusals_in
from gradcase.launch.confinement.mounts import Layout, Mount, read_mounts
from gradcase.launch.confinement.seatbelt import ports_in_use, profile
from gradcase.wire.orders import Refusal

TRACKER = [Refusal("connection", "tracker.example:443")]


@pytest.mark.parametrize(
    ("refusals", "text", "is_plain", "blamed"),
    [
        (TRACKER, "URLError: <urlopen error>", False, "a connection to tracker.example:443"),
        (TRACKER, "RuntimeError: could not connect", True, "tracker.example:443"),
        (TRACKER, "RuntimeError: modified by an inplace operation", True, None),
        ([], "FileNotFoundError: data.csv", False, None),
        (
            [],
            "OSError: couldn't connect to 'https://hub'\nError: outgoing traffic has been disabled",
            False,
            "https://hub",
        ),
        ([], "OSError: [Errno 75] Value too large for defined data type: '/team/a'", False, "/team/a"),
        (
            [Refusal("write", "/a/x.pt"), Refusal("write", "/b")],
            "RuntimeError: File x.pt cannot be opened",
            True,
            "/a/x.pt",
        ),
    ],
)
def test_who_is_blamed(refusals, text, is_plain, blamed):
    found = blame(refusals, [{"text": text, "is_plain": is_plain}], "", is_apart=True, is_offline=True)
    assert blamed in found if blamed else found is None


def test_a_server_that_was_only_late_is_no_refusal():
    late = ["connection", "127.0.0.1:29500"]
    assert refusals_in([("refused", late), ("refused", TRACKER[0]), ("granted", late)]) == TRACKER


def test_mounts_are_read_with_their_spaces_and_the_last_one_on_top():
    rows = b"1 0 8:1 / /my\\040disk rw,x shared:1 - ext4 /dev/a rw\n2 1 0:2 / /my\\040disk ro - nfs h:/ rw\n"
    assert read_mounts(rows)[Path("/my disk")] == Mount("nfs", False)


def test_what_is_mounted_on_demand_is_guarded_and_what_is_mounted_already_is_overlaid(tmp_path):
    (tmp_path / "auto/me").mkdir(parents=True)
    mounts = {
        Path("/"): Mount("ext4", True),
        tmp_path / "auto": Mount("autofs", True),
        tmp_path / "auto/me": Mount("nfs4", True),
    }
    steps = Layout(mounts, [tmp_path / "auto/me"], is_privileged=False).steps()
    assert [steps[tmp_path / name] for name in ("", "auto", "auto/me")] == ["rebuilt", "guarded", "overlaid"]


def test_a_later_mount_is_read_only_and_one_that_has_gone_is_left_out(tmp_path):
    for name in ("kept", "gone", "new"):
        (tmp_path / name).mkdir()
    lasting = {Path("/"): Mount("ext4", True), tmp_path / "kept": Mount("nfs4", True)}
    layout = Layout({**lasting, tmp_path / "gone": Mount("overlay", True)}, [tmp_path], is_privileged=True)
    steps = layout.with_mounts({**lasting, tmp_path / "new": Mount("vfat", True)}).steps()
    assert steps == {Path("/"): "overlaid", tmp_path / "kept": "overlaid", tmp_path / "new": "read-only"}


@pytest.mark.parametrize(
    ("column", "header"), [(0, "x86_64-linux-gnu/asm/unistd_64.h"), (1, "asm-generic/unistd.h")]
)
def test_the_numbers_of_system_calls_are_the_kernels(column, header):
    if not (path := Path("/usr/include", header)).exists():
        missing("the kernel's headers for x86-64")
    known = {
        name: int(number)
        for name, number in re.findall(r"#define __NR(?:3264)?_(\w+) (\d+)", path.read_text())
    }
    ours = {name: numbers[column] for name, numbers in kernel.NUMBERS.items() if name != "fchmodat2"}
    assert ours == {name: known.get(name) for name in ours}


def test_the_profile_for_macos_closes_the_ports_in_use():
    netstat = "tcp4  0  0  127.0.0.1.5432  *.*  LISTEN\ntcp46  0  0  *.6006  *.*  LISTEN\nudp4 0 0 *.* *.*\n"
    rules = profile(1, True, ports_in_use(netstat)).splitlines()
    assert rules[-2:] == [f'(deny network-outbound (remote ip "localhost:{port}"))' for port in (5432, 6006)]
    assert "network" not in profile(1, True, None)


def test_clearing_spares_a_live_run_a_strangers_folder_and_what_a_link_leads_to(tmp_path):
    (theirs := tmp_path / "gradcase-results" / "closed").mkdir(parents=True, mode=0o500)
    with scratch_folder(tmp_path) as live, scratch_folder(tmp_path) as second:
        (second / "link").symlink_to(theirs)
        (second / "closed/inner").mkdir(parents=True)
        (second / "closed").chmod(0)
        remove_tree(second)
        assert live.exists() and not second.exists()
    assert (os.listdir(tmp_path), theirs.stat().st_mode & 0o777) == (["gradcase-results"], 0o500)
