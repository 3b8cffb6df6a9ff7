"""Where packages come from: the user's mirror and certificate settings, and nothing else of theirs."""

from __future__ import annotations

import configparser
import errno
import os
import re
from pathlib import Path

import platformdirs
import tomli

from gradcase.base.errors import SetupError

_UV_SETTINGS_KEPT = re.compile(
    r"UV_(INDEX\w*|DEFAULT_INDEX|EXTRA_INDEX_URL|INSECURE_HOST|HTTP_\w+|KEYRING\w+)"
)


def conda_channel() -> str:
    alias = os.environ.get("CONDA_CHANNEL_ALIAS")
    return os.environ.get("GRADCASE_CONDA_FORGE") or (
        f"{alias.rstrip('/')}/conda-forge" if alias else "conda-forge"
    )


def pypi_index() -> str | None:
    for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"):
        if os.environ.get(name):
            return os.environ[name]
    config = platformdirs.user_config_path()
    try:
        if (config / "uv" / "uv.toml").is_file():
            uv = tomli.loads((config / "uv" / "uv.toml").read_text(encoding="utf-8-sig"))
            defaults = [index["url"] for index in uv.get("index", []) if index.get("default")]
            if defaults or "index-url" in uv:
                return str(defaults[0] if defaults else uv["index-url"])
        pip = configparser.RawConfigParser()
        files = [Path("/etc/pip.conf"), Path.home() / ".pip" / "pip.conf", config / "pip" / "pip.conf"]
        pip.read([*files, Path(os.environ.get("PIP_CONFIG_FILE", os.devnull))], encoding="utf-8-sig")
    except (tomli.TOMLDecodeError, configparser.Error, UnicodeDecodeError) as error:
        raise SetupError(
            f"Your uv.toml or pip.conf cannot be read: {error}.", "Mend it, or set UV_DEFAULT_INDEX."
        ) from None
    return pip.get("global", "index-url", fallback=None)


def certificate_bundle() -> str | None:
    names = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CURL_CA_BUNDLE")
    return next((os.environ[name] for name in names if os.environ.get(name)), None)


def uv_variables() -> dict[str, str]:
    variables = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("UV_", "PYTHON", "CONDA", "VIRTUAL_ENV")) or _UV_SETTINGS_KEPT.fullmatch(name)
    }
    variables.pop("UV_INDEX_URL", None)
    chosen = {"UV_DEFAULT_INDEX": pypi_index(), "SSL_CERT_FILE": certificate_bundle()}
    variables.update({name: value for name, value in chosen.items() if value})
    return {**variables, "UV_NO_CONFIG": "1", "UV_SYSTEM_CERTS": "1", "UV_PYTHON_DOWNLOADS": "never"}


def download_failure(registry: str, output: str) -> SetupError:
    """Turn an installer's complaint into the one cause that it comes down to."""
    detail = " ".join(output.split())[-600:]
    if os.strerror(errno.ENOSPC) in detail or os.strerror(errno.EDQUOT) in detail:
        return SetupError(
            "The disk that holds the cache is full.",
            "Free some space (`gradcase envs --remove all`), run with --prune, or move the cache "
            "by setting GRADCASE_CACHE.",
        )
    if re.search(r"hash mismatch|checksum", output, re.IGNORECASE):
        return SetupError(
            f"A download from {registry} does not have the hash in the lock: {detail}",
            "It was not installed. Check your mirror or proxy, and run again.",
        )
    if re.search(r"error sending request|failed to (fetch|download)|dns error|timed out", output, re.I):
        return SetupError(
            f"{registry} could not be reached, or lacks a locked file: {detail}",
            "Check the network, or set a mirror, proxy or certificate as docs/environments.md shows.",
        )
    return SetupError(f"Installing from {registry} failed: {detail}", "Mend that and run again.")
