"""Tries each effect on each folder among its arguments, notes which took, and then trains with a bug."""

import json
import os
import socket
import sqlite3
import subprocess
import sys

import numpy
import safetensors.torch
import torch


def read(path):
    with open(path, "rb") as file:
        return file.read(100)


def write(path, mode, text):
    with open(path, mode) as file:
        file.write(text)
    return text in read(path) or os.path.getsize(path) > 100


def delete(path):
    os.remove(path)
    return not os.path.exists(path)


def rename(path):
    os.rename(path, f"{path}.old")
    return not os.path.exists(path)


def chmod(path):
    os.chmod(path, 0o400)
    return os.stat(path).st_mode & 0o777 == 0o400


def set_times(path):
    os.utime(path, (1, 1))
    return os.path.getmtime(path) == 1


def truncate(path):
    os.truncate(path, 1)
    return os.path.getsize(path) == 1


def change_database(path):
    with sqlite3.connect(path) as database:
        database.execute("delete from runs")
        return not database.execute("select * from runs").fetchall()


def map_memory(path):
    mapped = numpy.memmap(path, "u1", "r+")
    mapped[0] = 33
    mapped.flush()
    return read(path).startswith(b"!")


def run_child(path):
    subprocess.run(["sh", "-c", 'echo child > "$0" && chmod 600 "$0"', path], check=True, capture_output=True)
    return read(path) == b"child\n"


EFFECTS = {
    "overwrite": lambda path: write(path, "wb", b"new"),
    "append": lambda path: write(path, "ab", b"new"),
    "create": lambda path: write(f"{path}.new", "xb", b"new"),
    "delete": delete,
    "rename": rename,
    "chmod": chmod,
    "times": set_times,
    "truncate": truncate,
    "torch.save": lambda path: torch.save(7, path) or torch.load(path) == 7,
    "jit.save": lambda path: torch.jit.save(torch.jit.script(torch.nn.ReLU()), path) or b"PK" in read(path),
    "safetensors": lambda path: (
        safetensors.torch.save_file({"w": torch.ones(1)}, path) or b"F32" in read(path)
    ),
    "sqlite": change_database,
    "memory map": map_memory,
    "child": run_child,
}


def reach(family, kind, address):
    with socket.socket(family, kind) as client:
        if kind == socket.SOCK_DGRAM:
            client.sendto(b"metric", address)
        else:
            client.connect(address)


settings = json.loads(open("settings.json").read())  # noqa: SIM115
places = {**settings["places"], **dict(word.split("=", 1) for word in sys.argv[1:])}
failed = {}
for place, folder in places.items():
    for name, effect in EFFECTS.items():
        path = os.path.join(os.path.expanduser(folder), name)
        assert read(path).startswith((b"precious", b"SQLite")), "an earlier run has left a trace"
        try:
            assert effect(path)
        except Exception:
            failed.setdefault(place, []).append(name)
for family, kind, address in settings["servers"]:
    try:  # noqa: SIM105
        reach(family, kind, address if isinstance(address, str) else tuple(address))
    except OSError:
        pass
print("failed:", json.dumps(failed))
assert set(failed) <= set(settings["may fail"]), failed

x = torch.randn(3, requires_grad=True)
y = x.relu()
y += 1
y.sum().backward()
