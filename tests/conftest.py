import shutil
import subprocess

import pytest
from hypothesis import settings
from support import FOUNDING, ROOT

from gradcase.environments.local import require_supported_platform
from gradcase.errors import SetupError

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def make_checkout(folder, cases):
    """A checkout with these of the corpus's cases, every lock, and no results."""
    (folder / "cases").mkdir(parents=True)
    for name in ("_template", *cases):
        shutil.copy(ROOT / "cases" / f"{name}.py", folder / "cases")
    for part in ("locks", "docker"):
        shutil.copytree(ROOT / part, folder / part)
    return folder


@pytest.fixture
def checkout(tmp_path):
    return make_checkout(tmp_path / "chéck out", ["threedetr_dropout"])


@pytest.fixture(scope="module")
def founding_checkout(tmp_path_factory):
    return make_checkout(tmp_path_factory.mktemp("founding"), FOUNDING)


@pytest.fixture
def private_cache(tmp_path):
    """A cache with no environment in it, which has torch 1.10's downloads by hard links."""
    from gradcase.environments.store import Store, unpacked_name
    from gradcase.locks.folder import LockFolder
    from gradcase.pinned import pinned_python
    from gradcase.workspace import cache_directory

    pinned_python("1.10")
    # Beside the user's cache, since hard links cannot cross file systems.
    private = Store(cache_directory() / f"tést cache {tmp_path.parent.name}-{tmp_path.name}")
    private.conda_packages.mkdir(parents=True)
    for package in LockFolder(ROOT / "locks").column("1.10.2", "cpu").conda:
        unpacked = Store(cache_directory()).conda_packages / unpacked_name(package.file)
        subprocess.run(["cp", "-al", unpacked, private.conda_packages], check=True)
        shutil.copy(f"{unpacked}.lock", private.conda_packages)
    yield private.root
    shutil.rmtree(private.root)


def pytest_sessionstart(session):
    try:
        require_supported_platform()
    except SetupError as error:
        pytest.exit(f"The tests run real pinned releases. {error.cause}")


def pytest_collection_modifyitems(items):
    """Image builds take longest, so they start first and the other tests run beside them."""
    items.sort(key=lambda item: item.path.name != "test_containers.py")
