import shutil
import subprocess

import pytest
from hypothesis import settings
from support import FOUNDING, ROOT, missing
from support.sample_corpus import Sample, fill
from support.sampling import is_weekly

from gradcase.base.errors import SetupError
from gradcase.environments.local.backend import require_supported_platform
from gradcase.reports.publish import write_reports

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
    from gradcase.base.workspace import cache_directory
    from gradcase.environments.local.store import Store, unpacked_name
    from gradcase.environments.locks.folder import LockFolder
    from gradcase.environments.pinned import pinned_python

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


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """The sample corpus with its reports. Tests leave it as it is."""
    sample = fill(Sample(tmp_path_factory.mktemp("published") / "a checkout"))
    write_reports(sample.matrix(), sample.results, sample.workspace)
    return sample


@pytest.fixture
def sample(tmp_path):
    """A checkout without cases."""
    return Sample(tmp_path / "checkout")


@pytest.fixture(autouse=True)
def no_download_in_a_unit_test(request, tmp_path_factory, monkeypatch):
    """A test that needs a release and lacks the mark `real` fails here, as it would in `nox -s unit`."""
    if not request.node.get_closest_marker("real"):
        nowhere = tmp_path_factory.mktemp("cache")
        monkeypatch.setenv("GRADCASE_CACHE", str(nowhere))
        for registry in ("GRADCASE_CONDA_FORGE", "UV_DEFAULT_INDEX"):
            monkeypatch.setenv(registry, nowhere.as_uri())


def pytest_runtest_setup(item):
    try:
        if item.get_closest_marker("real"):
            require_supported_platform()
    except SetupError as error:
        missing(f"the pinned releases. {error.cause}")


def pytest_collection_modifyitems(config, items):
    left_out = [item for item in items if item.get_closest_marker("weekly") and not is_weekly()]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]
    # Image builds take longest, so they start first and the other tests run beside them.
    items.sort(key=lambda item: item.path.name != "test_containers.py")
