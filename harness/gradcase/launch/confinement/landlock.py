"""Linux without user namespaces: a copy is writable, and Landlock and the warden guard all else."""

from __future__ import annotations

from gradcase.launch.confinement.copies import WholeCopy
from gradcase.launch.confinement.devices import gpu_files
from gradcase.launch.confinement.room import Booking
from gradcase.wire.orders import Guards

_HARMLESS = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts")


class Landlocked(WholeCopy):
    def __init__(self, booking: Booking) -> None:
        super().__init__(booking)
        writable = [*map(str, self._writable), *(f"/dev/{name}" for name in _HARMLESS), *gpu_files(), "/proc"]
        zones = {
            "/": False,
            **dict.fromkeys(writable, True),
            "/proc/sys": False,
            "/proc/sysrq-trigger": False,
        }
        self._guards = Guards(
            zones if booking.is_apart else {},
            booking.is_offline,
            is_only_barrier=True,
            is_needed=True,
            tree=str(self._tree),
        )
