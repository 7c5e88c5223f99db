"""What all tests share: outside data, repeatable property tests and thread limits."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

SHARED = os.environ.get("CONVTWIN_SHARED")

# No deadline: the first call into a framework takes seconds.
settings.register_profile("convtwin", derandomize=True, deadline=None)
settings.load_profile("convtwin")

if "PYTEST_XDIST_WORKER" in os.environ:
    # The workers already fill the cores, and spinning thread pools would fight over them.
    for variable in ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"):
        os.environ.setdefault(variable, "1")

if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > 86_400:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "86400"  # Hugging Face's client overflows past 24 days


def pytest_runtest_setup(item):
    if item.get_closest_marker("download") and not SHARED:
        pytest.skip("downloads from Hugging Face: set CONVTWIN_SHARED to run the full suite")


@pytest.fixture(scope="session")
def shared():
    """The folder of checkpoints and data sets that are too large for the repository."""
    if not SHARED:
        pytest.skip("needs checkpoints and data: set CONVTWIN_SHARED to their folder")
    if not Path(SHARED).is_dir():
        pytest.fail(f"CONVTWIN_SHARED is {SHARED!r}, which is not a folder")
    return Path(SHARED).resolve()
