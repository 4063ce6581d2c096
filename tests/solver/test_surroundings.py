"""A fit leaves its process as it found it, and copes with its threads, disk and devices."""

import errno
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
import torch
from numba.core.caching import IndexDataCacheFile
from threadpoolctl import threadpool_info, threadpool_limits

from rarefit import CodeClassifier, LogisticClassifier
from rarefit.solver.backend import Backend
from rarefit.solver.kernels import compiled
from rarefit.solver.shards import Threads

RNG = np.random.default_rng(0)
X = RNG.standard_normal((500, 6), np.float32)
Y = (X[:, 0] + RNG.logistic(size=500) > 1).astype(int)


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_blas_gets_its_threads_back_when_the_last_of_overlapping_fits_ends():
    with threadpool_limits(2, "blas"):
        first, second = Threads.open(), Threads.open()
        assert first.__enter__().count == second.__enter__().count == 2
        first.__exit__(None, None, None)
        assert blas_threads() == {1}
        second.__exit__(None, None, None)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: LogisticClassifier().fit(X, Y), range(12)))
        assert blas_threads() == {2}


def test_a_full_disk_does_not_stop_compiling(monkeypatch, tmp_path):
    attempts = []

    def save(*_):
        attempts.append(1)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "save", save)
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    double = compiled(lambda x: 2 * x)
    assert [double(1), double(2)] == [2, 4] and attempts


@pytest.mark.parametrize(
    ("kind", "device", "free", "expected"),
    [
        ("large", "auto", 10**10, "cuda"),
        ("large", "auto", 10**7, None),
        ("dask", "auto", 10**10, None),
        ("small", "auto", 10**10, None),
        ("small", "auto:cuda:1", 10**10, "cuda:1"),
        ("small", "auto:cuda:1", 10**3, None),
    ],
)
def test_auto_takes_a_gpu_only_for_local_data_that_fits(monkeypatch, kind, device, free, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free, 10**11))
    monkeypatch.setattr("rarefit.solver.backend._usable", str)
    large = np.broadcast_to(np.float32(0), (10**5, 200))
    part = {"small": X, "large": large, "dask": da.zeros(large.shape)}[kind]
    assert Backend.choose([part], device).device == expected


class OnDevice(torch.Tensor):
    """Like a CUDA tensor, it cannot become an array until it is moved."""

    def __array__(self, *_, **__):
        raise TypeError("Use Tensor.cpu() to copy the tensor to host memory first.")

    def cpu(self):
        return self.as_subclass(torch.Tensor)


@pytest.mark.parametrize("make", [LogisticClassifier, CodeClassifier])
@pytest.mark.filterwarnings("ignore:A column-vector y")
def test_a_column_of_labels_on_a_device_is_read(make):
    y = torch.from_numpy(Y[:, None]).as_subclass(OnDevice)
    assert np.array_equal(make(cv=3).fit(X, y).coef_, make(cv=3).fit(X, Y).coef_)


def test_bfloat16_features_are_fitted_in_float32():
    short = torch.from_numpy(X).bfloat16()
    expected = LogisticClassifier().fit(short.float().numpy(), Y).predict_proba(short.float().numpy())
    assert np.array_equal(LogisticClassifier().fit(short, Y).predict_proba(short), expected)


def test_autocast_does_not_reach_the_fit():
    model = LogisticClassifier(device="torch:cpu")
    expected = model.fit(X, Y).coef_
    with torch.autocast("cpu", dtype=torch.bfloat16):
        assert np.array_equal(model.fit(X, Y).coef_, expected)
        assert torch.is_autocast_enabled("cpu")
