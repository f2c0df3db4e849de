import os
from itertools import groupby
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["small_fits"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests that share a folder's or a file's fixtures go to one worker, which makes each run once."""
    for path, tests in groupby(items, lambda item: item.path):
        if path.with_name("conftest.py").exists():
            group = path.parent.name
        elif 'scope="module"' in path.read_text():
            group = f"{path.parent.name}-{path.stem}"
        else:
            continue
        for test in tests:
            test.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session")
def shared_data():
    """Public survey data, which may not be redistributed and so lives beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public survey data are not in ../shared/data")
    return folder
