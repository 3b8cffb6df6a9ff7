"""macOS: a copy is writable, and `sandbox-exec` keeps all else from change."""

from __future__ import annotations

import re
import subprocess
from typing import Iterable, Sequence

from gradcase.launch.confinement.copies import WholeCopy

_DEVICES = '(regex #"^/dev/(null|zero|u?random|tty.*|ptmx|dtracehelper|fd/.*)$")'


class Seatbelted(WholeCopy):
    def _wrapper(self) -> list[str]:
        booking, folders = self.booking, list(map(str, self._writable))
        taken = ports_in_use(subprocess.run(["netstat", "-an"], capture_output=True, text=True).stdout)
        text = profile(len(folders), booking.is_apart, taken if booking.is_offline else None)
        # As parameters, paths need no quoting.
        return ["sandbox-exec", *(f"-DOWN{at}={folder}" for at, folder in enumerate(folders)), "-p", text]


def profile(folders: int, is_apart: bool, closed_ports: Iterable[int] | None) -> str:
    """The last rule that fits counts. With no `closed_ports`, the network is open."""
    own = [f'(subpath (param "OWN{at}"))' for at in range(folders)]
    rules = ["(version 1)", "(allow default)"]
    if is_apart:
        rules += ["(deny file-write* file-link)", f"(allow file-write* file-link {' '.join(own)} {_DEVICES})"]
        rules += ["(deny signal)", "(allow signal (target same-sandbox))"]
    if closed_ports is not None:
        rules += ["(deny network-outbound)", '(allow network-outbound (remote ip "localhost:*"))']
        rules += [f"(allow network-outbound (remote unix-socket {folder}))" for folder in own]
        rules += [f'(deny network-outbound (remote ip "localhost:{port}"))' for port in closed_ports]
    return "\n".join(rules)


def ports_in_use(netstat: str) -> Sequence[int]:
    """The script's own processes may talk over the others."""
    return sorted(
        {int(port) for port in re.findall(r"(?m)^(?:tcp|udp)\S*\s+\d+\s+\d+\s+\S*[.:](\d+)\s", netstat)}
    )
