"""The estimators beside the fastest peer, at the same objective. Arguments pick the cases by name."""

import sys
import tracemalloc
from functools import cache
from unittest.mock import patch

import numpy as np

from benchmarks import data
from benchmarks.harness import best_time, print_table
from benchmarks.peers import Job, best_setting
from rarefit import CodeClassifier, LogisticClassifier
from rarefit.codes import make_code
from rarefit.solver import passes

NINE = np.logspace(-5, -1, 9)  # Centred on the best penalty for these embeddings.
NARROW = ("newton-cholesky", "lbfgs", "glum")
WIDE = ("lbfgs", "newton-cg", "newton-cholesky")
HUGE = ("lbfgs", "newton-cg", "liblinear")
LASSO = ("glum", "liblinear")
LASSO_PATH = ("glum",)  # scikit-learn's liblinear misses the optimum when it tunes, and saga is slower.


def labelled(X, n_labels, Cs, solvers, l1_ratio=0.0, **label_options):
    Y = data.labels(X, n_labels, **label_options) if isinstance(n_labels, int) else n_labels
    job = Job(X, Y.reshape(len(Y), -1), np.atleast_1d(Cs), l1_ratio)
    return job, LogisticClassifier(list(job.Cs), l1_ratio, standardize=False), Y.squeeze(), solvers


def automatic(job, model, y, solvers):
    """rarefit on its own grid, which it leaves early; the peer still searches the job's penalties."""
    return job, model.set_params(C="auto"), y, solvers


def softmax(X, n_classes, C, solvers, l1_ratio=0.0):
    rng = np.random.default_rng(1)
    scores = X @ rng.normal(size=(X.shape[1], n_classes))
    y = (2 * (scores - scores.mean(axis=0)) / scores.std(axis=0) + rng.gumbel(size=scores.shape)).argmax(
        axis=1
    )
    return Job(X, y, np.array([C]), l1_ratio), LogisticClassifier(C, l1_ratio, standardize=False), y, solvers


def multiclass(name, code):
    X, y = data.table(f"multiclass/{name}.csv", "^class$")
    y, learner = np.unique(y, return_inverse=True)[1], LogisticClassifier(1.0, standardize=False)
    if code == "softmax":
        return Job(X, y, np.ones(1)), learner, y, NARROW[:2]
    signs = make_code(code, y.max() + 1)[y]
    job = Job(X, np.where(signs == 0, np.nan, signs > 0), np.ones(1))
    return job, CodeClassifier(learner, code, calibrate=False), y, NARROW[:2]


def gusto():
    return data.table("clinical/gusto.csv", "^day30$", drop=["regl", "grpl", "grps", "tpa"])


def medical():
    X, Y = data.table("multilabel/medical.csv.gz", "^Class-", standardised=False)
    return data.sparse.csr_array(X), Y[:, Y.sum(axis=0) >= 10]


def vectors(n_rows=20_000, width=768, **options):
    return data.embeddings(n_rows, width, **options)


def vectors64(n_rows, width, **options):
    return data.embeddings(n_rows, width, dtype=np.float64, **options)


SYNTHETIC = {
    "tuned, all nine penalties fitted: 14 labels, 20,000 x 768": lambda: labelled(vectors(), 14, NINE, WIDE),
    "tuned, automatic grid: 14 labels, 20,000 x 768": lambda: automatic(*labelled(vectors(), 14, NINE, WIDE)),
    "one penalty: 14 labels, 20,000 x 768": lambda: labelled(vectors(), 14, 0.003, WIDE),
    "weak penalty (C=1): 14 labels, 20,000 x 768": lambda: labelled(vectors(), 14, 1.0, WIDE),
    "one label, 20,000 x 768": lambda: labelled(vectors(), 1, 0.003, WIDE),
    "one label, 20,000 x 768, float64": lambda: labelled(vectors64(20_000, 768), 1, 0.003, WIDE),
    "flat spectrum, tuned: 14 labels, 10,000 x 384": lambda: labelled(
        vectors(10_000, 384, decay=0), 14, NINE, WIDE
    ),
    "flat spectrum: one label, 20,000 x 768": lambda: labelled(vectors(decay=0), 1, 0.003, WIDE),
    "200 labels, 10,000 x 256": lambda: labelled(vectors(10_000, 256), 200, 0.01, WIDE),
    "tall: one label, 1,000,000 x 20": lambda: labelled(vectors64(10**6, 20), 1, 1.0, NARROW),
    "small, tuned: one label, 500 x 20": lambda: labelled(vectors64(500, 20), 1, NINE * 1e3, NARROW),
    "wide: one label, 500 x 20,000": lambda: labelled(vectors64(500, 20_000), 1, 0.001, HUGE),
    "ill-conditioned: 20,000 x 100": lambda: labelled(vectors64(20_000, 100, decay=4), 1, 1e3, WIDE),
    "nearly separable: 20,000 x 50": lambda: labelled(vectors64(20_000, 50), 1, 100.0, NARROW, strength=60),
    "sparse: one label, 100,000 x 50,000": lambda: labelled(data.words(10**5, 50_000, 1e-3), 1, 0.1, HUGE),
    "sparse: 14 labels, 100,000 x 50,000": lambda: labelled(data.words(10**5, 50_000, 1e-3), 14, 0.1, HUGE),
    "lasso, tuned: 14 labels, 20,000 x 200": lambda: labelled(
        vectors64(20_000, 200), 14, NINE * 30, LASSO_PATH, 1.0
    ),
    "lasso, wide: one label, 300 x 5,000": lambda: labelled(
        vectors64(300, 5000, decay=0.5), 1, 0.1, LASSO, 1.0
    ),
    "wide, weak penalty: one label, 400 x 15,000": lambda: labelled(data.normal(400, 15_000), 1, 1.0, HUGE),
    "wide, tuned: one label, 200 x 20,000": lambda: labelled(vectors64(200, 20_000), 1, NINE, HUGE[:2]),
    "lasso, sparse Zipf counts: 10,000 x 10,000": lambda: labelled(
        data.counts(10_000, 10_000), 1, 1.0, LASSO[1:], 1.0
    ),
    "sparse Zipf counts: 100,000 x 50,000": lambda: labelled(data.counts(10**5, 50_000), 1, 1.0, HUGE),
    "elastic net: one label, 20,000 x 200": lambda: labelled(vectors64(20_000, 200), 1, 0.1, LASSO[:1], 0.5),
    "softmax: 100 classes, 20,000 x 64": lambda: softmax(vectors64(20_000, 64), 100, 1.0, WIDE[:2]),
    "softmax lasso: 10 classes, 5,000 x 200": lambda: softmax(data.normal(5000, 200), 10, 0.1, ["saga"], 1.0),
    "independent columns: one label, 5,000 x 200": lambda: labelled(data.normal(5000, 200), 1, 1.0, WIDE),
    "independent columns, no penalty: 100,000 x 100": lambda: labelled(
        data.normal(10**5, 100), 1, np.inf, WIDE
    ),
    "tiny: one label, 100 x 5": lambda: labelled(data.normal(100, 5), 1, 1.0, NARROW[:2]),
}
PUBLIC = {
    "GUSTO, tuned": lambda: labelled(*gusto(), NINE * 1e2, NARROW),
    "GUSTO, one penalty": lambda: labelled(*gusto(), 1.0, NARROW),
    "medical (sparse), tuned": lambda: labelled(*medical(), NINE * 1e4, HUGE[:2]),
    "yeast lasso, tuned": lambda: labelled(
        *data.table("multilabel/yeast.csv.gz", "^Class"), NINE * 1e2, LASSO_PATH, 1.0
    ),
} | {
    f"{name}, {code}": lambda name=name, code=code: multiclass(name, code)
    for name in ("letter", "satimage")
    for code in ("softmax", "ovr", "ovo", "dense", "sparse")
}


@cache
def peak_multiplications(dtype):
    """Per second, in a large matrix product on all cores."""
    square = np.ones((3000, 3000), dtype)
    return 3000**3 / best_time(lambda: square @ square)[0]


def effort(model, X, y):
    """The peak megabytes that a fit adds, and the multiplications of its margins and gradients."""
    counts = []

    def counting(product):
        def counted(X, other, *rest):
            counts.append(X.size * len(other))
            return product(X, other, *rest)

        return counted

    with patch.multiple(passes, forward=counting(passes.forward), backward=counting(passes.backward)):
        tracemalloc.start()
        model.fit(X, y)
        megabytes = tracemalloc.get_traced_memory()[1] >> 20
        tracemalloc.stop()
    return megabytes, sum(counts)


def measure(name, peers, job, model, y, solvers):
    seconds, _ = best_time(lambda: model.fit(job.X, y), repeats=9)
    megabytes, multiplications = effort(model, job.X, y)
    share = multiplications / seconds / peak_multiplications(job.X.dtype)
    C = np.broadcast_to(model.C_, len(job.targets))
    ours = [seconds, f"{job.gap((model.coef_, model.intercept_, C)):.0e}", megabytes, f"{share:.0%}"]
    # Rows that differ only in rarefit's settings share the peer's timing, which can take minutes.
    key = (job.X.shape, job.X.sum(), np.nansum(job.Y), job.Y.shape, job.Cs.tobytes(), job.l1_ratio)
    if key not in peers:
        setting = best_setting(job, C, solvers)
        peer_seconds, fitted = best_time(lambda: setting.fit(job), repeats=9, enough=3)
        peers[key] = peer_seconds, f"{job.gap(fitted):.0e}", setting
    return name, *ours, *peers[key], f"{peers[key][0] / seconds:.1f}"


if __name__ == "__main__":
    cases = SYNTHETIC | (PUBLIC if data.SHARED.is_dir() else {})
    wanted = [name for name in cases if any(word in name for word in sys.argv[1:] or [""])]
    peers = {}
    print_table(
        ["Job", "rarefit (s)", "Gap", "MB", "Of peak", "Peer (s)", "Gap", "Peer's best setting", "Ratio"],
        (measure(name, peers, *cases[name]()) for name in wanted),
    )
