"""Seeded synthetic data, and the public tables where they are at hand."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import brentq
from scipy.special import expit

SHARED = Path(os.environ.get("RAREFIT_SHARED", Path(__file__).parents[2] / "shared")) / "data"


def embeddings(n_rows, width, decay=1.35, dtype=np.float32, seed=0):
    """Vectors whose eigenvalues fall as rank ** -decay, like DINOv2's, with unit variance on average.

    They are centred, which rarefit does not need but which spares the peers many iterations.
    """
    rng = np.random.default_rng(seed)
    rank = min(n_rows, width)
    spectrum = np.arange(1.0, rank + 1) ** -decay
    mixing = np.linalg.qr(rng.normal(size=(width, rank)))[0] * np.sqrt(spectrum * width / spectrum.sum())
    return rng.standard_normal((n_rows, rank), dtype=dtype) @ mixing.T.astype(dtype)


def labels(X, n_labels, strength=1.5, rarest=0.003, seed=0):
    """Logistic labels, with prevalences from 18% down to `rarest` and logits of spread `strength`."""
    rng = np.random.default_rng(seed + 1)
    logits = X @ rng.normal(size=(X.shape[1], n_labels)).astype(X.dtype)
    logits = strength * (logits - logits.mean(axis=0)) / logits.std(axis=0)
    shifts = [
        brentq(lambda shift, z=z, share=share: expit(z + shift).mean() - share, -500, 500)
        for z, share in zip(logits.T, np.geomspace(0.18, rarest, n_labels), strict=True)
    ]
    return (rng.random(logits.shape) < expit(logits + shifts)).astype(int)


def words(n_rows, width, density, seed=0):
    """A sparse 0/1 matrix."""
    return sparse.random_array(
        (n_rows, width), density=density, format="csr", rng=seed, data_sampler=lambda size: np.ones(size)
    )


def counts(n_rows, width, length=50, seed=0):
    """Sparse word counts of texts of one length, with Zipf's frequencies."""
    frequency = 1 / np.arange(1, width + 1)
    word = np.random.default_rng(seed).choice(width, n_rows * length, p=frequency / frequency.sum())
    places = np.array([np.arange(len(word)) // length, word], dtype=np.int32)
    return sparse.csr_array((np.ones(len(word)), tuple(places)), shape=(n_rows, width))


def normal(n_rows, width, seed=0):
    """Independent columns, on which every solver needs the fewest passes."""
    return np.random.default_rng(seed).normal(size=(n_rows, width))


def table(name, labels, drop=(), standardised=True):
    """A public table's training rows, as numeric features and the columns that match `labels`."""
    sheet = pd.read_csv(SHARED / name)
    if "split" in sheet:
        sheet = sheet[sheet.pop("split") == "train"]
    y = sheet.filter(regex=labels)
    X = pd.get_dummies(sheet.drop(columns=[*y, *drop]), drop_first=True).to_numpy(float)
    X = (X - X.mean(axis=0)) / X.std(axis=0) if standardised else X
    return np.ascontiguousarray(X), y.to_numpy().squeeze()
