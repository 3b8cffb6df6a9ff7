"""The Unix sockets of this machine."""

from __future__ import annotations

import os
from pathlib import Path

# On a cluster, these tell a user's name and home folder. They can change nothing, so they stay open.
USER_DIRECTORIES = ("/var/lib/sss/pipes/nss", "/run/nslcd/socket", "/run/systemd/userdb/")


def unix_sockets() -> list[tuple[str, str]]:
    """The inode and the name of each that has a name. An abstract name starts with @."""
    rows = (line.split(None, 7) for line in os.fsdecode(Path("/proc/net/unix").read_bytes()).splitlines()[1:])
    return [(row[6], row[7]) for row in rows if len(row) == 8]
