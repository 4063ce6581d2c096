"""Near-copies, and images unlike the training set."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps

import rarefit
from rarefit.images.likeness import Familiar, _nearest, find_copies

CHANGES = {
    "recompressed.jpg": lambda image: image,
    "resized.png": lambda image: image.resize((70, 60)),
    "cropped.png": lambda image: image.crop((9, 3, 92, 88)),
}


def thumbnails(images):
    return np.stack([np.asarray(image.resize((48, 48), Image.Resampling.BOX)) for image in images])


@pytest.fixture
def copied(tmp_path, film):
    """Thirty films. The first twelve have a copy each, in rows 30 to 41."""
    names = [film(tmp_path / f"images/{k}.png", k).name for k in range(30)]
    for k, (suffix, change) in enumerate([*CHANGES.items()] * 4):
        names.append(f"{chr(97 + k)}{suffix}")
        change(Image.open(tmp_path / f"images/{k}.png")).save(tmp_path / "images" / names[-1])
    return pd.DataFrame({"file": names, "y": np.arange(42) % 2})


@pytest.mark.parametrize("through_file", [False, True])
def test_copies_share_a_fold_leave_training_and_are_named(tmp_path, copied, through_file):
    source = {"images": tmp_path / "images"}
    if through_file:
        rarefit.embed(source.pop("images"), source.setdefault("embeddings", tmp_path / "v.parquet"))
    copied.loc[30, "y"] = 1
    tested = copied.index.isin([11, 28, 29, 39, 40, 41])
    run = rarefit.train(copied[~tested], "y", test=copied[tested], repeats=1, **source)
    rows = run.predictions.set_index("file").loc[copied["file"]]
    assert rows["fold"][:9].tolist() == rows["fold"][30:39].tolist()
    assert rows.query("split == 'excluded'").index.tolist() == ["9.png", "10.png"]
    assert dict(run.copies.to_numpy()) == dict(zip(copied["file"][:12], copied["file"][30:], strict=True))
    warnings = [note for note in run.notes if (note.check, note.severity) == ("identical_images", "warning")]
    for words, name in ("conflict", "0.png = a"), ("count twice", "11.png = l"), ("Left out 2", "9.png"):
        [note] = [note for note in warnings if words in note.message]
        assert name in note.message and ".png" not in note.shareable


@pytest.mark.parametrize("through_file", [False, True])
def test_a_saved_model_knows_its_images_by_their_pixels_and_not_their_names(
    tmp_path, film, backbone, through_file
):
    for k in range(30):
        film(tmp_path / f"old/{k % 2}/{k}.png", k)
        film(tmp_path / f"new/{k % 2}/{k}.png", 100 + k)
    Image.open(tmp_path / "old/0/0.png").save(tmp_path / "new/0/recompressed.jpg", quality=50)
    Image.open(tmp_path / "old/1/1.png").resize((70, 60)).save(tmp_path / "new/1/resized.png")
    old, new = ({"embeddings": tmp_path / f"{name}.parquet"} if through_file else {} for name in "12")
    for name, source in (("old", old), ("new", new)) if through_file else ():
        rarefit.embed(tmp_path / name, source["embeddings"], backbone=backbone)
    rarefit.train(tmp_path / "old", repeats=1, out=tmp_path / "run", **old or {"backbone": backbone})

    run = rarefit.evaluate(tmp_path / "new", model=tmp_path / "run", **new)
    left_out = run.predictions.query("split == 'excluded'")["image"]
    assert left_out.tolist() == ["0/recompressed.jpg", "1/resized.png"]
    assert {"reused_names", "shared_images"} <= {*run.checks["check"]}
    with pytest.raises(rarefit.RarefitError, match="Every row"):
        rarefit.evaluate(tmp_path / "old", model=tmp_path / "run", **old)
    (tmp_path / "run/training_images.csv").write_text("image,patient,hash\na.png,,12\n")
    with pytest.raises(rarefit.RarefitError, match=r"training_images\.csv is damaged"):
        rarefit.evaluate(tmp_path / "new", model=tmp_path / "run", **new)


def test_drawings_from_one_pattern_are_no_copies_and_a_slow_change_is_no_chain():
    rng, (y, x) = np.random.default_rng(0), np.mgrid[-1:1:128j, -1:1:128j]
    lungs = [np.hypot((abs(x) - 0.42) / rng.uniform(0.26, 0.34), y / 0.7) < 1 for _ in range(100)]
    pictures = thumbnails(Image.fromarray(rng.normal(170 - 110 * one, 3).astype("u1")) for one in lungs)
    assert len(set(find_copies(pictures.reshape(100, -1).astype("f4"), pictures))) == 100

    steps = rng.normal(0, 9, (111, 48, 48))
    pictures = np.stack([128 + steps[k : k + 12].sum(axis=0) for k in range(100)]).clip(0, 255).astype("u1")
    groups = find_copies(pictures.reshape(100, -1).astype("f4"), pictures)
    assert pd.Series(groups).value_counts().max() < 10


@pytest.mark.parametrize("dimension, n_found", [(1, 0), (2, 0), (64, 10), (500, 10)])
def test_from_vectors_alone_copies_must_be_nearer_than_chance_allows(dimension, n_found):
    vectors = (rng := np.random.default_rng(0)).normal(size=(3000, dimension)).astype("f4")
    vectors[:n_found] = vectors[10 : 10 + n_found] + rng.normal(0, 0.2, (n_found, dimension))
    groups = find_copies(vectors, None)
    assert np.sum(groups[:10] == groups[10:20]) == n_found >= 2998 - len(set(groups))


def test_the_search_in_cells_finds_close_neighbours_once_each():
    points = np.random.default_rng(0).normal(size=(2, 1000, 32)).astype("f4")
    points = np.vstack([points[0], points[0] + 0.3 * points[1]])
    neighbours, cosines = _nearest(points / np.linalg.norm(points, axis=1, keepdims=True), 3, 500)
    assert np.mean(neighbours[:1000, 0] == np.arange(1000, 2000)) > 0.99
    assert (np.diff(np.sort(neighbours)) > 0).all() and (np.diff(cosines) <= 0).all()


def test_strays_in_training_do_not_hide_strangers():
    rng = np.random.default_rng(0)
    vectors = (rng.normal(size=(2300, 8)) @ rng.normal(size=(8, 60)) + rng.normal(size=(2300, 60))).astype(
        "f4"
    )
    vectors[:8] *= 30
    familiar = Familiar.of(vectors, np.arange(300), np.arange(300))
    assert np.mean(familiar.distance(vectors[300:]) > 1) < 0.03
    assert np.mean(familiar.distance(vectors[300:] + rng.normal(0, 2, (2000, 60))) > 1) > 0.9
    assert Familiar.of(vectors, np.arange(300), np.arange(300) % 4) is None


def test_real_films_are_no_copies_and_inverted_ones_are_unfamiliar(shared, tmp_path):
    folder = shared / "data/nih/images"
    sheet = pd.read_csv(folder.with_suffix(".csv")).drop_duplicates("Patient ID").sample(160, random_state=0)
    sheet = sheet.assign(y=sheet["Finding Labels"].str.contains("Pneumonia"))[["Image Index", "y"]]
    run = rarefit.train(sheet[:100], "y", images=folder, repeats=1)
    assert "copies" not in run.tables
    assert len((run.save(tmp_path / "run") / "model.json").read_bytes()) < 300_000
    assert (
        rarefit.evaluate(sheet[100:], model=tmp_path / "run", images=folder).predictions["unfamiliar"].mean()
        < 0.03
    )

    (new := tmp_path / "new").mkdir()
    for name in sheet["Image Index"][100:110]:
        ImageOps.invert(Image.open(folder / name).convert("L")).save(new / name)
    with pytest.warns(UserWarning, match="10 unfamiliar cases"):
        assert run.model.predict(new)["unfamiliar"].tolist() == [1] * 10
