"""Checks the workflows with conda-forge's build of actionlint, installed into the running environment."""

import asyncio
import subprocess
import sys
from pathlib import Path

import rattler


async def install(prefix: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"], ["actionlint"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    prefix = Path(sys.prefix) / "actionlint"
    if not (prefix / "bin" / "actionlint").exists():
        asyncio.run(install(prefix))
    sys.exit(subprocess.call([prefix / "bin" / "actionlint", "-verbose"]))
