"""How alike images are: which are copies of each other, and which are unlike all of a training set."""

from typing import Annotated, Self

import numpy as np
import pandas as pd
from pydantic import Field

from rarefit.images.vectors import fingerprint, new_matrix, row_blocks, take_rows
from rarefit.rows import in_row_blocks, linked
from rarefit.stored import Matrix, Stored, Vector

_SAMPLE = 4000  # Rows from which principal axes are learned.
_PROBES = 4
_LEAST_AGREEMENT = 0.8  # Copies score from .8 to 1, and two chest films of different patients under .7.


class Familiar(Stored):
    """The training vectors as a Gaussian: their mean, a few principal axes, and one variance for the rest.

    distance = (|x - mean|² - |axes (x - mean)|²) / cut, a shrunk Mahalanobis distance. Above 1 is unfamiliar.
    """

    mean: Vector
    axes: Matrix
    cut: Annotated[float, Field(gt=0)]

    @classmethod
    def of(cls, vectors: np.ndarray, rows: np.ndarray, patients: np.ndarray) -> Self | None:
        """The cut is the 99th percentile of held-out patients' distances, raised where they are few."""
        step = len(rows) // (_SAMPLE // 2) + 1
        vectors, patients = vectors[rows[::step]], np.unique(patients[::step], return_inverse=True)[1]
        if (count := patients.max() + 1) < 5:
            return None
        folds = [patients % 5 == fold for fold in range(5)]
        held_out = np.concatenate([cls._fit(vectors[~f], count, 1).distance(vectors[f]) for f in folds])
        middle, high, top = np.quantile(held_out, [0.5, 0.9, 0.99], method="higher")
        if not middle > 0:
            return None
        # A few strays in the training set must not set the cut, so the bulk of the distances caps it.
        return cls._fit(vectors, count, min(top * (1 + count**-0.5), middle * (high / middle) ** 2.5))

    @classmethod
    def _fit(cls, vectors: np.ndarray, n_patients: int, cut: float) -> Self:
        """With five patients or more to an axis, no patient's vector can be read from the axes."""
        mean, count = vectors.mean(axis=0, dtype=float), min(16, n_patients // 5, vectors.shape[1] // 2)
        axes, variances = _principal_axes(centred := (vectors - mean).astype(np.float32), max(count, 1))
        rest = (centred.var(axis=0).sum() - variances.sum()) / max(len(mean) - len(axes), 1)
        shrunk = np.sqrt(np.clip(1 - np.maximum(rest / variances, 1e-3), 0, 1))
        return cls(mean=mean, axes=(axes * shrunk[:, None].astype(float)).round(6), cut=cut)

    def distance(self, vectors: np.ndarray) -> np.ndarray:
        centred = (vectors[rows] - self.mean for rows in row_blocks(vectors))
        squares = [(x * x).sum(axis=1) - np.square(x @ self.axes.T).sum(axis=1) for x in centred]
        return np.concatenate(squares) / self.cut


def find_copies(vectors: np.ndarray, thumbnails: np.ndarray | None) -> np.ndarray:
    """A number for each image, which its copies share: the fingerprint of the first of them."""
    image, prints = pd.factorize(fingerprint(vectors))
    if len(first := np.unique(image, return_index=True)[1]) < 3:
        return prints[image]
    vectors = take_rows(vectors, first)
    groups = _by_vectors(vectors) if thumbnails is None else _by_pixels(vectors, thumbnails[first])
    return prints[np.unique(groups, return_index=True)[1]][groups][image]


def perceptual_hashes(thumbnails: np.ndarray) -> list[str]:
    """The signs of 16 x 16 cosine coefficients, in hexadecimal. Recompressing or resizing changes few.

    The four lowest frequencies are left out, since images of one kind share them.
    """
    waves = np.cos(np.pi * np.outer(np.arange(4, 20), np.arange(48) + 0.5) / 48)
    return [np.packbits(waves @ one @ waves.T > 1e-6).tobytes().hex() for one in thumbnails]


def hash_distances(first: pd.Series, second: pd.Series) -> np.ndarray:
    """The share of bits in which each pair of hashes differs. That of unrelated images is near a half."""
    return (_signs(first) != _signs(second)).mean(axis=1)


def have_copies(hashes: pd.Series, known: pd.Series) -> np.ndarray:
    """Which hashes lie close to a known one. They must be closer where the known ones are alike."""
    distinct, best = known.drop_duplicates(), np.zeros(len(hashes))
    sample = _signs(distinct.iloc[:: len(distinct) // 200 + 1])
    apart = (1 - (sample @ sample.T)[np.triu_indices(len(sample), 1)] / 256) / 2
    cut, signs = min(1 / 8, np.quantile(apart, 0.05) / 3 if len(apart) else 1), _signs(hashes)
    for start in range(0, len(distinct), 4096):
        block = _signs(distinct.iloc[start : start + 4096])
        for rows in in_row_blocks(len(signs), len(block)):
            best[rows] = np.maximum(best[rows], (signs[rows] @ block.T).max(axis=1))
    return (1 - best / 256) / 2 <= cut


def _signs(hashes: pd.Series) -> np.ndarray:
    bits = np.unpackbits(np.frombuffer(bytes.fromhex("".join(hashes)), np.uint8))
    return 2 * bits.reshape(-1, 256).astype(np.float32) - 1


def _by_vectors(vectors: np.ndarray) -> np.ndarray:
    """Copies are far nearer than an image's eighth neighbour. In few dimensions, chance gets nearer too."""
    points = _whitened(vectors, 256)
    neighbours, cosines = _nearest(points, min(8, len(points) - 1), 2**11)
    by_chance = (1e-3 / len(points)) ** (2 / max(points.shape[1] - 1, 1e-3))
    rows, ranks = np.nonzero(1 - cosines < min(0.65, by_chance) * (1 - cosines[:, -1:]) - 1e-6)
    return linked(len(points), rows, neighbours[rows, ranks])


def _by_pixels(vectors: np.ndarray, thumbnails: np.ndarray) -> np.ndarray:
    """Each image is laid over those with the nearest vectors and the nearest outlines."""
    n = len(vectors)
    outlines = thumbnails.reshape(n, 12, 4, 12, 4).mean(axis=(2, 4), dtype=np.float32).reshape(n, -1)
    searches = (_whitened(vectors, 256), 4, 2**16), (_whitened(_standardised(outlines), 32), 2, 2**12)
    neighbours = np.hstack([_nearest(*search)[0] for search in searches])
    pairs = np.unique(np.sort([np.indices(neighbours.shape)[0].ravel(), neighbours.ravel()], axis=0), axis=1)
    # Where unrelated images agree closely, as drawings from one pattern do, copies must agree more.
    strangers = np.random.default_rng(0).integers(n, size=(2, 200))
    usual = np.quantile(agreement(thumbnails, *strangers[:, strangers[0] != strangers[1]]), 0.75)
    cut, scores = max(_LEAST_AGREEMENT, (1 + usual) / 2), agreement(thumbnails, *pairs)
    pairs, scores = pairs[:, scores > cut], scores[scores > cut]
    while True:  # A chain is a group whose ends are not alike. It loses the weaker half of its links.
        groups = linked(n, *pairs)
        sizes, first = np.bincount(groups), np.unique(groups, return_index=True)[1]
        members = np.flatnonzero(sizes[groups] > 3)
        unlike = agreement(thumbnails, members, first[groups[members]]) < cut
        is_chain = np.bincount(groups[members], unlike, len(sizes)) > sizes / 3
        if not (in_chain := is_chain[groups[pairs[0]]]).any():
            return groups
        kept = ~in_chain | (scores > np.median(scores[in_chain]))
        pairs, scores = pairs[:, kept], scores[kept]


def agreement(thumbnails: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each pair, the correlation of their fine detail, once each is cropped to what the other shows."""
    scores = np.empty(len(first))
    for pairs in (slice(start, start + 128) for start in range(0, len(first), 128)):
        one, other = (thumbnails[rows[pairs]].astype(np.float32) for rows in (first, second))
        crops = _align(one, other)
        details = _detail(_cropped(one, crops, 32)), _detail(_cropped(other, -crops, 32))
        scores[pairs] = np.vecdot(*details)
    return scores


def _align(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The crops that fit best: Gauss-Newton steps (Lucas and Kanade, 1981) from the best of five zooms."""

    def shown(crops: np.ndarray, side: int) -> list[np.ndarray]:
        views = _cropped(one, crops, side), _cropped(other, -crops, side)
        return [_standardised(view.reshape(len(one), -1)) for view in views]

    zooms = np.linspace(-0.15, 0.15, 5, dtype=np.float32)[:, None, None] * np.ones((2, 2), np.float32)
    crops = zooms[np.argmax([np.vecdot(*shown(zoom[None], 12)) for zoom in zooms], axis=0)]
    for side in 12, 12, 12, 16, 16:
        a, b = (view.reshape(-1, side, side) for view in shown(crops, side))
        down, across = np.gradient((a + b) * (side / 2), axis=(1, 2))
        x = (np.arange(side, dtype=np.float32) + 0.5) / side
        slopes = np.stack([down * (1 - x[:, None]), across * (1 - x), -down * x[:, None], -across * x], 1)
        slopes = slopes.reshape(len(a), 4, -1)
        damped = slopes @ slopes.mT + 0.04 * np.eye(4, dtype=np.float32)
        step = np.linalg.solve(damped, slopes @ (b - a).reshape(len(a), -1, 1)).reshape(-1, 2, 2)
        crops = np.clip(crops + step * (1 - np.abs(crops).sum(axis=1, keepdims=True)), -0.3, 0.3)
    return crops


def _cropped(pictures: np.ndarray, crops: np.ndarray, side: int) -> np.ndarray:
    """Resized without the shares [[top, left], [bottom, right]]. A negative share is the other picture's."""
    size, crops = pictures.shape[1], np.maximum(crops, 0)[..., None, None]
    step = (1 - crops[:, 0] - crops[:, 1]) * (size / side)
    centres = crops[:, 0] * size - 0.5 + step * (np.arange(side, dtype=np.float32)[:, None] + 0.5)
    weights = np.maximum(np.maximum(step, 1) - np.abs(centres - np.arange(size, dtype=np.float32)), 0)
    weights /= weights @ np.ones((size, 1), np.float32)
    return weights[:, 0] @ pictures @ weights[:, 1].mT


def _detail(p: np.ndarray) -> np.ndarray:
    """The Laplacian, saturating at a few grey levels, so that faint texture counts as much as an outline."""
    laplacian = p[:, 1:-1, 1:-1] - (p[:, 2:, 1:-1] + p[:, :-2, 1:-1] + p[:, 1:-1, 2:] + p[:, 1:-1, :-2]) / 4
    return _standardised((laplacian / (np.abs(laplacian) + 1)).reshape(len(p), -1))


def _standardised(rows: np.ndarray) -> np.ndarray:
    """The product of two such rows is their correlation, or about 0 if one is flat."""
    centred = rows - rows.mean(axis=1, keepdims=True)
    return centred / np.sqrt(np.vecdot(centred, centred) + 0.01)[:, None]


def _principal_axes(centred: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """At most `count` axes and their variances, by a randomised SVD (Halko, Martinsson and Tropp, 2011)."""
    basis = np.random.default_rng(0).standard_normal((centred.shape[1], count + 10), np.float32)
    for _ in range(2):
        basis = np.linalg.qr(centred.T @ np.linalg.qr(centred @ basis)[0])[0]
    _, singular, turn = np.linalg.svd(centred @ basis, full_matrices=False)
    count = min(count, max(1, int(np.sum(singular > 1e-5 * singular[0]))))
    return turn[:count] @ basis.T, np.maximum(singular[:count] ** 2 / len(centred), 1e-30)


def _whitened(vectors: np.ndarray, most: int) -> np.ndarray:
    """Unit vectors in which each principal axis counts alike, so that what images share counts little."""
    sample = vectors[:: len(vectors) // _SAMPLE + 1]
    axes, variances = _principal_axes(sample - (mean := sample.mean(axis=0)), min(most, len(sample) // 3))
    points = new_matrix(len(vectors), len(axes))
    for rows in row_blocks(vectors):
        block = (vectors[rows] - mean) @ axes.T / np.sqrt(variances)
        points[rows] = block / (np.linalg.norm(block, axis=1, keepdims=True) + 1e-20)
    return points


def _nearest(points: np.ndarray, count: int, effort: int) -> tuple[np.ndarray, np.ndarray]:
    """Each point's neighbours and their cosines, nearest first, from about `effort` comparisons a point.

    More points than that are each put in the cells of a few nearest centres, and compared only there.
    """
    n, cells = len(points), [np.arange(len(points))]
    if n > effort:
        centres = points[np.random.default_rng(0).choice(n, n * _PROBES**2 // effort, replace=False)]
        homes = [_largest(points[rows] @ centres.T, _PROBES)[0] for rows in in_row_blocks(n, len(centres))]
        order = np.argsort(flat := np.concatenate(homes).ravel(), kind="stable")
        cells = np.split(order // _PROBES, np.flatnonzero(np.diff(flat[order])) + 1)
    neighbours, cosines = np.arange(n)[:, None].repeat(count, 1), np.full((n, count), -2, np.float32)
    for cell in cells:
        members = points[cell]
        for start in range(0, len(cell), 256):
            rows, products = cell[start : start + 256], members[start : start + 256] @ members.T
            np.fill_diagonal(products[:, start:], -2)
            found, values = _largest(products, count)
            values[(cell[found][:, :, None] == neighbours[rows, None]).any(axis=2)] = -2
            best, cosines[rows] = _largest(np.hstack([cosines[rows], values]), count)
            neighbours[rows] = np.take_along_axis(np.hstack([neighbours[rows], cell[found]]), best, 1)
    return neighbours, cosines


def _largest(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The columns and values of each row's few largest, which are overwritten. It beats partitioning."""
    rows, columns, largest = np.arange(len(values)), [], []
    for _ in range(count):
        columns.append(values.argmax(axis=1))
        largest.append(values[rows, columns[-1]])
        values[rows, columns[-1]] = -3
    return np.transpose(columns), np.transpose(largest)
