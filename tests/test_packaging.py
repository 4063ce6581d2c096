"""The wheel holds the whole package, and works outside the checkout without the extras."""

import re
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
EXTRAS = r"\| +(dask|huggingface_hub|imagecodecs|pydicom|torch|transformers)$"
RAREFIT = "import rarefit.cli; print(rarefit.cli.__file__); rarefit.cli.main()"


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    built, unpacked = tmp_path_factory.mktemp("built"), tmp_path_factory.mktemp("unpacked")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", built]
    subprocess.run(build, cwd=ROOT, check=True)
    with ZipFile(next(built.glob("*.whl"))) as wheel:
        wheel.extractall(unpacked)
    return unpacked


def files(package):
    paths = (path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(package).as_posix() for path in paths}


def test_the_wheel_holds_every_file_of_the_package(unpacked):
    assert files(unpacked / "rarefit") == files(ROOT / "src" / "rarefit")
    assert {"py.typed", "report/templates/page.html"} <= files(unpacked / "rarefit")


def test_the_wheel_runs_the_demo_without_the_extras(unpacked):
    demo = [sys.executable, "-X", "importtime", "-c", RAREFIT, "demo", "--out", "run"]
    result = subprocess.run(demo, cwd=unpacked, capture_output=True, text=True, check=True)
    assert result.stdout.startswith(str(unpacked))
    assert not re.search(EXTRAS, result.stderr, re.MULTILINE)
    assert pd.read_csv(unpacked / "run" / "metrics.csv").set_index("metric")["value"]["auroc"] > 0.98
