"""Train, predict and explain with images, as a user would."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from rarefit import load, train
from rarefit.commands.embed import embed
from rarefit.losses import sigmoid

# Shrunk to the toy backbone's 32 pixels, the dim noise is flat.
pytestmark = pytest.mark.filterwarnings("ignore:.*nearly blank")


def draw(path, seed, square=None, brightness=255):
    """Dim noise, 96 high and 128 wide, with a square at (top, left)."""
    pixels = np.random.default_rng(seed).integers(60, 100, (96, 128), np.uint8)
    if square is not None:
        pixels[square[0] : square[0] + 24, square[1] : square[1] + 24] = brightness
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def planted(folder, n_rows=40):
    """Every other image has a bright square somewhere."""
    corners = np.random.default_rng(0).integers(72, size=(n_rows, 2))
    names = [draw(folder / f"{k}.png", k, corners[k] if k % 2 else None).name for k in range(n_rows)]
    return pd.DataFrame({"file": names, "square": np.arange(n_rows) % 2})


def auroc(run):
    return run.metrics.query("metric == 'auroc' and split == 'cv'")["value"].iloc[0]


def test_the_default_backbones_map_peaks_at_the_square_and_sums_to_the_logit(tmp_path):
    train(planted(tmp_path / "old", 24), labels="square", images=tmp_path / "old").save(tmp_path / "run")
    model, new = load(tmp_path / "run"), draw(tmp_path / "new/<b>.png", 99, square=(12, 88))
    run = model.explain(new)

    peak = run.contributions.loc[run.contributions["contribution"].idxmax()]
    # The square spans the patches 2 to 5 down and 11 to 13 across; those that touch it see its edges.
    assert 1 <= peak["row"] <= 6 and 10 <= peak["column"] <= 14
    logit = run.contributions["contribution"].sum() + run.logits["baseline"].item()
    assert sigmoid(-logit) == pytest.approx(1 - model.predict(new)["square_risk"].item(), rel=1e-3)
    page = (run.save(tmp_path / "maps") / "report.html").read_text(encoding="utf-8")
    assert "do not locate disease" in page and "&lt;b&gt;.png" in page
    assert Image.open(next(tmp_path.glob("maps/figures/*.png"))).width > 500


def test_rows_join_by_id_and_images_reproduce_stored_vectors(tmp_path, backbone, monkeypatch):
    sheet = planted(folder := tmp_path / "images").sample(frac=1, random_state=0)
    embed(folder, vectors := tmp_path / "vectors.parquet", backbone=backbone)
    run = train(sheet, labels="square", embeddings=vectors)
    assert auroc(run) > 0.95

    monkeypatch.setenv("RAREFIT_CACHE", str(tmp_path / "empty"))
    few = sheet.iloc[3:10]
    from_images = run.model.predict(few, images=folder)["square_risk"]
    np.testing.assert_allclose(
        from_images, run.model.predict(few, embeddings=vectors)["square_risk"], atol=1e-4
    )


def test_copies_share_a_fold_and_leave_training_if_they_are_in_the_test_set(tmp_path, backbone):
    sheet = planted(folder := tmp_path / "images")
    for k in range(10):
        (folder / f"{k + 10}.png").write_bytes((folder / f"{k}.png").read_bytes())
    (folder / "20.png").write_bytes((folder / "38.png").read_bytes())
    rows = train(sheet[:34], labels="square", images=folder, backbone=backbone, test=sheet[34:]).predictions
    assert rows["fold"][:10].tolist() == rows["fold"][10:20].tolist()
    assert rows.query("split == 'excluded'")["file"].tolist() == ["20.png"]


def test_table_columns_stand_beside_the_image(tmp_path, backbone):
    sheet = planted(folder := tmp_path / "images").assign(age=np.random.default_rng(0).normal(60, 9, 40))
    model = train(sheet, labels="square", features="age", images=folder, backbone=backbone).model
    by_column = model.explain(sheet[1:2], images=folder).contributions
    logits = model.explain(folder / "1.png").logits
    assert logits["logit"].item() == pytest.approx(
        (by_column["logit"] - by_column["age_contribution"]).item(), abs=1e-3
    )
    assert logits["risk"].isna().all()


@pytest.mark.parametrize("strategy", ["softmax", "ovo"])
def test_subfolders_are_classes(tmp_path, make_backbone, strategy):
    for k in range(45):
        kind, brightness = [("bright", 255), ("dark", 0), ("plain", 80)][k % 3]
        path = draw(tmp_path / "images" / kind / f"{k}.png", k, (k, k), brightness)
    run = train(tmp_path / "images", backbone=make_backbone("ResNet"), strategy=strategy)
    assert (run.predictions["predicted"] == run.predictions["image"].str.split("/").str[0]).mean() > 0.9
    assert run.model.predict(path.parent)["predicted"].mode().item() == "plain"
    assert "patients_unknown" in run.checks["check"].tolist()
    assert run.model.explain(path).logits.set_index("label")["logit"].idxmax() == "plain"
