import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import settings
from playwright.sync_api import sync_playwright

SHARED = Path(os.environ.get("RAREFIT_SHARED", Path(__file__).parents[2] / "shared"))

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# A script's background job starts with Ctrl-C ignored, and the tests that send it would then fail.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "shared" in item.fixturenames:
            item.add_marker(pytest.mark.realdata)


@pytest.fixture(scope="session")
def shared():
    """The folder of public data sets, reference values and awkward inputs."""
    if not (SHARED / "data").is_dir():
        stop = pytest.fail if os.environ.get("RAREFIT_REQUIRE_DATA") else pytest.skip
        stop(f"The public data sets are not at {SHARED}; set RAREFIT_SHARED.")
    return SHARED


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="session")
def reference(shared):
    """Values computed in R."""
    return json.loads((shared / "reference" / "reference.json").read_text())
