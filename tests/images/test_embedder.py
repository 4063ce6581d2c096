import json
import shutil

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
from distributed import LocalCluster
from PIL import Image
from transformers import AutoImageProcessor, AutoModel

from rarefit import RarefitError
from rarefit.commands.embed import embed
from rarefit.images import folder_sheet, open_source
from rarefit.notes import silent


def join_all(folder, progress=silent, **options):
    return open_source(folder, **options).join(folder_sheet(folder)["image"], "sheet.csv", progress)


def cosines(a, b):
    return (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


@pytest.mark.parametrize(
    "name, dimension, least",
    [
        ("facebook/dinov2-small", 384, 0.999),
        ("facebook/dinov2-base", 768, 0.999),
        ("microsoft/resnet-50", 2048, 0.98),
    ],
)
def test_real_backbones_agree_with_plain_transformers(tmp_path, name, dimension, least):
    (folder := tmp_path / "images").mkdir()
    images = [Image.effect_mandelbrot((300, 260), (-2, -1.2, right, 1.2), 30) for right in (0, 1)]
    for number, image in enumerate(images):
        image.save(folder / f"{number}.png")
    squares = [image.convert("RGB").resize((224, 224), Image.Resampling.BICUBIC) for image in images]
    processor = AutoImageProcessor.from_pretrained(name, do_resize=False, do_center_crop=False)
    with torch.inference_mode():
        hidden = AutoModel.from_pretrained(name)(**processor(squares, return_tensors="pt")).last_hidden_state
    expected = hidden.mean((2, 3)) if hidden.ndim == 4 else hidden[:, 1:].mean(1)

    joined = join_all(folder, backbone=name)
    assert joined.vectors.shape == (2, dimension)
    assert cosines(joined.vectors, expected.numpy()).min() > least
    assert len(joined.provenance.recipe.revision) == 40


def test_the_cache_goes_by_content_and_backbone(folder, backbone, make_backbone):
    first = join_all(folder, backbone=backbone)
    (folder / "00.png").rename(folder / "renamed.png")
    Image.new("L", (9, 9), 200).save(folder / "01.png")
    second = join_all(folder, backbone=backbone)
    assert first.summary.startswith("Images: 40 embedded")
    assert second.summary.startswith("Images: 1 embedded")
    np.testing.assert_array_equal(second.vectors[1:], first.vectors[[*range(2, 40), 0]])
    assert not np.allclose(second.vectors[0], first.vectors[1])
    assert join_all(folder, backbone=make_backbone(seed=1)).summary.startswith("Images: 40 embedded")


def test_an_interrupted_run_resumes(folder, backbone):
    def interrupt(stage, done, total):
        if stage == "Embedding images" and done == 16:
            raise KeyboardInterrupt

    threads = torch.get_num_threads()
    with pytest.raises(KeyboardInterrupt):
        join_all(folder, interrupt, backbone=backbone)
    assert join_all(folder, backbone=backbone).summary.startswith("Images: 24 embedded")
    assert torch.get_num_threads() == threads


def test_a_file_that_changes_meanwhile_is_not_cached_under_its_old_content(folder, backbone):
    def overwrite(stage, done, total):
        if stage == "Checking images" and done == total:
            Image.new("L", (9, 9)).save(folder / "39.png")

    with pytest.raises(RarefitError, match=r"39\.png changed"):
        join_all(folder, overwrite, backbone=backbone)


def test_one_picture_in_two_formats_has_one_fingerprint(folder, backbone):
    Image.open(folder / "03.png").save(folder / "copy.tiff")
    prints = join_all(folder, backbone=backbone).fingerprints
    assert pd.factorize(prints)[0].tolist() == [*range(40), 3]


def test_missing_and_unreadable_images_are_listed_before_any_is_embedded(folder, backbone):
    (folder / "01.png").write_bytes((folder / "01.png").read_bytes()[:200])
    (folder / "link.png").symlink_to("nowhere.png")
    ids, stages = pd.Series(["00", "01", "gone", "link", "02"]), set()
    with pytest.raises(
        RarefitError, match=r"(?s)3 of 5.*01 is incomplete.*link cannot be opened.*gone is not in"
    ):
        open_source(folder, backbone=backbone).join(ids, "sheet.csv", lambda stage, *_: stages.add(stage))
    assert "Embedding images" not in stages
    joined = open_source(folder, backbone=backbone, skip_bad=True).join(ids, "sheet.csv")
    assert joined.found.tolist() == [True, False, False, False, True]
    np.testing.assert_array_equal(joined.vectors.any(axis=1), joined.found)


def test_a_fault_that_only_decoding_shows_is_reported_too(folder, backbone):
    Image.fromarray(np.full((9, 9), np.nan, np.float32)).save(folder / "nan.tiff")
    with pytest.raises(RarefitError, match=r"nan\.tiff holds pixels that are not finite"):
        join_all(folder, backbone=backbone)
    assert join_all(folder, backbone=backbone, skip_bad=True).found.sum() == 40


def test_the_embeddings_file_stands_in_for_the_images(folder, backbone, tmp_path):
    embed(folder, out := tmp_path / "vectors.parquet", backbone=backbone)
    from_images = join_all(folder, backbone=backbone)
    source = open_source(embeddings=out, trained_on=from_images.provenance)
    np.testing.assert_array_equal(
        source.join(pd.Series(["07", "03"]), "").vectors, from_images.vectors[[7, 3]]
    )
    assert pd.read_parquet(out).columns.tolist() == ["id", "embedding"]


def test_a_model_refuses_vectors_made_another_way(folder, backbone, make_backbone, tmp_path):
    trained_on, other = join_all(folder, backbone=backbone).provenance, make_backbone(seed=1)
    embed(folder, out := tmp_path / "vectors.parquet", backbone=other)
    with pytest.raises(RarefitError, match="checksum"):
        open_source(embeddings=out, trained_on=trained_on)
    with pytest.raises(RarefitError, match="checksum"):
        join_all(folder, backbone=other, trained_on=trained_on)
    pq.write_table(pq.read_table(out).replace_schema_metadata(), out)
    with pytest.raises(RarefitError, match="does not say how"):
        open_source(embeddings=out, trained_on=trained_on)
    moved = shutil.copytree(backbone, tmp_path / "moved")
    assert join_all(folder, backbone=moved, trained_on=trained_on).summary.startswith("Images: 0 embedded")


def test_a_backbones_own_code_never_runs(folder, backbone, tmp_path):
    custom = shutil.copytree(backbone, tmp_path / "custom")
    (custom / "net.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "net.Config", "AutoModel": "net.Model"}}
    (custom / "config.json").write_text(json.dumps(config))
    with pytest.raises(RarefitError, match="never run"):
        join_all(folder, backbone=custom)
    assert not (tmp_path / "ran").exists()


def test_a_backbone_with_missing_weights_is_refused(folder, backbone, make_backbone, tmp_path):
    mixed = shutil.copytree(backbone, tmp_path / "mixed")
    shutil.copy(make_backbone("ResNet") / "model.safetensors", mixed)
    with pytest.raises(RarefitError, match="weights lack"):
        join_all(folder, backbone=mixed)


def test_a_backbone_that_takes_other_input_is_refused(folder, make_backbone):
    with pytest.raises(RarefitError, match="no patch vectors"):
        join_all(folder, backbone=make_backbone(num_channels=1))


def test_a_backbones_own_pixel_scale_is_followed(folder, backbone, tmp_path):
    restated = shutil.copytree(backbone, tmp_path / "restated")
    settings = {"size": 32, "do_rescale": False, "image_mean": 127.5, "image_std": 63.75}
    (restated / "preprocessor_config.json").write_text(json.dumps(settings))
    recipe = join_all(folder, backbone=restated).provenance.recipe
    assert (recipe.mean, recipe.std) == ((0.5,) * 3, (0.25,) * 3)


def test_one_file_serves_as_a_folder(folder, backbone):
    alone, together = join_all(folder / "07.png", backbone=backbone), join_all(folder, backbone=backbone)
    np.testing.assert_array_equal(alone.vectors, together.vectors[[7]])


def test_an_unknown_device_is_explained(folder, backbone):
    with pytest.raises(RarefitError, match="--device cpu"):
        join_all(folder, backbone=backbone, device="cuda:99")


def test_a_cluster_gives_the_same_vectors(folder, backbone, tmp_path, monkeypatch):
    local = join_all(folder, backbone=backbone)
    monkeypatch.setenv("RAREFIT_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr("rarefit.images.embedder.shared_network", None)  # So it cannot run in this process.
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        embed(folder, tmp_path / "out.parquet", backbone=backbone, scheduler=cluster.scheduler_address)
        with cluster.get_client() as client:
            client.run(exec, "import sys; sys.modules['pydicom'] = None", {})
        with pytest.raises(RarefitError, match="lacks rarefit or its `images` extra"):
            embed(folder, tmp_path / "other.parquet", backbone=backbone, scheduler=cluster.scheduler_address)
    np.testing.assert_array_equal(
        np.stack(pd.read_parquet(tmp_path / "out.parquet")["embedding"]), local.vectors
    )
