"""Every form of the data gives the same fit."""

import tracemalloc

import dask.array as da
import numpy as np
import psutil
import pytest
import torch
from distributed import Client, LocalCluster
from scipy import sparse

from rarefit import CodeClassifier, LogisticClassifier, RarefitError
from rarefit.codes import make_code
from rarefit.solver import Design, Problems, open_design
from rarefit.validation.plan import Plan

RNG = np.random.default_rng(0)
X = (RNG.normal(size=(3000, 12)) + 1) * (RNG.random((3000, 12)) < 0.5)
SCORES = (X - 0.5) @ RNG.normal(size=(12, 4)) + RNG.gumbel(size=(3000, 4))
LABELS, CLASSES = np.where(RNG.random((3000, 4)) < 0.1, np.nan, SCORES > 3), SCORES.argmax(axis=1)
TASKS = {
    "labels": (
        lambda: LogisticClassifier([0.01, 1.0], class_weight="balanced", calibrate=True, cv=3),
        LABELS,
    ),
    "softmax": (lambda: LogisticClassifier(10.0), CLASSES),
    "one-vs-one": (lambda: CodeClassifier(LogisticClassifier(1.0), cv=3), CLASSES),
}


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("form", ["sparse", "mapped", "small budget", "torch", "dask"])
def test_forms_agree(task, form, tmp_path, monkeypatch, request):
    make, y = TASKS[task]
    expected = make().fit(X, y).predict_proba(X)
    given = {"sparse": sparse.csc_matrix, "torch": torch.from_numpy}.get(form, np.asarray)(X)
    if form == "mapped":
        np.save(tmp_path / "X.npy", X)
        given = np.load(tmp_path / "X.npy", mmap_mode="r")
    elif form == "small budget":
        monkeypatch.setattr("rarefit.solver.shards.memory_budget", lambda: 10**5)
        monkeypatch.setattr("rarefit.solver.descent.memory_budget", lambda: 2 * 10**4)
    elif form == "dask":
        request.getfixturevalue("client")
        given = da.from_array(X, chunks=(1100, 8))
    model = make()
    if form == "torch":  # Left to itself, a tensor on the CPU is fitted by NumPy.
        getattr(model, "estimator", model).set_params(device="torch:cpu")
    assert model.fit(given, y).predict_proba(given) == pytest.approx(
        expected, abs=1e-3 if "udget" in form else 1e-4
    )


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("C", [[1e-5, 1e-3, 1e3], 1.0, 1e8])
def test_the_row_space_gives_the_fit_of_the_columns(n_classes, C, monkeypatch):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(120, 3))
    wide = (Z @ rng.normal(size=(3, 1100)) + 3 * rng.normal(size=(120, 1100))) * rng.uniform(1, 9, 1100) + 500
    y, weight = (2 * Z + rng.gumbel(size=Z.shape))[:, :n_classes].argmax(axis=1), rng.integers(3, size=120)
    wide[1], y[1], row_space, found = wide[0], y[0], Design.row_space, []
    model = LogisticClassifier(C, calibrate=np.ndim(C) == 1)
    monkeypatch.setattr(Design, "row_space", lambda design: found.append(row_space(design)) or found[0])
    in_rows = model.fit(wide[:90], y[:90], weight[:90]).predict_proba(wide)
    assert found[0][0].width < 90
    monkeypatch.setattr(Design, "row_space", lambda design: None)
    assert model.fit(wide[:90], y[:90], weight[:90]).predict_proba(wide) == pytest.approx(in_rows, abs=3e-3)


def test_a_worker_killed_in_mid_fit_changes_nothing(client, monkeypatch):
    def fit():
        return LogisticClassifier(1.0).fit(da.from_array(X, chunks=(750, -1)), LABELS).coef_

    expected, evaluate, passes = fit(), Design.evaluate, []

    def evaluate_and_kill(design, *args):
        passes.append(args)
        if len(passes) == 3:
            holder = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
            nanny = next(own for own in client.cluster.workers.values() if own.worker_address == holder)
            psutil.Process(nanny.pid).kill()
        return evaluate(design, *args)

    monkeypatch.setattr(Design, "evaluate", evaluate_and_kill)
    assert np.array_equal(fit(), expected)
    assert len(passes) > 3


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("softmax", [False, True])
def test_compiled_sweeps_equal_the_array_formulas(dtype, softmax):
    plan, weight = Plan.of_folds(np.arange(3000) % 3, nested=False), RNG.exponential(size=3000)
    outcomes = plan.class_targets(CLASSES, 4, None, weight) if softmax else plan.label_targets(LABELS, weight)
    with open_design([X.astype(dtype)], outcomes) as design:
        problems = Problems.grid(np.arange(4), design.n_targets)
        problems = problems if softmax else design.balanced(problems)
        theta = RNG.normal(size=(len(problems), design.objective.n_outputs, 13))
        theta[0] *= 300
        results = []
        for design.objective.compiled in (False, True):
            results.append([*design.evaluate(problems, theta), design.hessians(problems, theta)[1:]])
    rounding = 1e3 * float(np.finfo(dtype).eps)
    for plain, compiled in zip(*results, strict=True):
        assert compiled == pytest.approx(plain, rel=rounding, abs=300 * rounding)


def test_one_vs_one_does_not_touch_rows_that_sit_out():
    classes = np.arange(30_000) % 20
    outcomes = Plan.of_splits([], len(classes)).class_targets(classes, 20, make_code("ovo", 20))
    with open_design([RNG.normal(size=(len(classes), 3))], outcomes) as design:
        problems, touched = Problems.grid(np.zeros(1, dtype=int), 190), []
        sweep = design.objective.sweep
        design.objective.sweep = lambda margins, *args: touched.append(margins.size) or sweep(margins, *args)
        design.evaluate(problems, np.zeros((190, 1, 4)))
    assert sum(touched) == len(classes) * 19


def peak_bytes(job):
    job()
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_sparse_wide_data_is_never_made_dense():
    words = sparse.random_array((5000, 20_000), density=1e-3, format="csr", rng=0)
    assert peak_bytes(lambda: LogisticClassifier(0.1).fit(words, np.arange(5000) % 2)) < 40 * 2**20


def test_a_memory_map_is_read_in_blocks(tmp_path):
    np.save(tmp_path / "X.npy", RNG.standard_normal((100_000, 200), dtype=np.float32))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert peak_bytes(lambda: LogisticClassifier(1.0).fit(mapped, np.arange(100_000) % 2)) < mapped.nbytes / 4


@pytest.mark.skipif(torch.cuda.is_available(), reason="A GPU is present.")
def test_a_missing_gpu_is_named():
    with pytest.raises(RarefitError, match="'cuda' cannot be used"):
        LogisticClassifier(device="cuda").fit(X, CLASSES)


@pytest.mark.parametrize(("mixed", "mean", "order"), [(0, 1, "C"), (1, 1, "F"), (1, 1e6, "C")])
def test_a_large_array_used_in_place_gives_the_same_fit_as_a_copy(mixed, mean, order):
    rng = np.random.default_rng(0)
    large = np.asarray(rng.normal(size=(8000, 300)) + mixed * rng.normal(size=(8000, 1)) + mean, order=order)
    large[:, 0] = large[:, 0] > mean
    y, rows = large[:, 1] - mean + rng.logistic(size=8000) > 2, np.arange(8001) % 8000
    # A row of weight 0 changes nothing, except that the others must be gathered.
    copied = LogisticClassifier(np.inf).fit(large[rows], y[rows], np.arange(8001) < 8000)
    assert LogisticClassifier(np.inf).fit(large, y).coef_ == pytest.approx(copied.coef_, abs=1e-6)
    lasso = LogisticClassifier(0.05, l1_ratio=1)
    expected = lasso.fit(large[rows], y[rows], np.arange(8001) < 8000).coef_
    assert lasso.fit(large, y).coef_ == pytest.approx(expected, abs=1e-3)
