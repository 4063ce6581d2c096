import json
import os
import shutil
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import huggingface_hub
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
from rarefit.images.embedder import read_patches
from rarefit.notes import silent
from rarefit.options import Options


def source_of(folder=None, trained_on=None, **options):
    return open_source(Options.of("train", images=folder, **options), trained_on)


def join_all(folder, progress=silent, **options):
    return source_of(folder, **options).join(folder_sheet(folder)["image"], "sheet.csv", progress)


def cosines(a, b):
    return (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def in_plain_transformers(folder, backbone, layers, size):
    """The patch means of `layers`, through the final norm if there is one, or else of the model's output."""
    paths, model = sorted(folder.iterdir()), AutoModel.from_pretrained(backbone)
    squares = [Image.open(path).convert("RGB").resize((size, size), Image.BICUBIC) for path in paths]
    processor = AutoImageProcessor.from_pretrained(backbone, do_resize=False, do_center_crop=False)
    with torch.inference_mode():
        output = model(**processor(squares, return_tensors="pt"), output_hidden_states=True)
        states = [output.hidden_states[layer] for layer in layers]
        states = [state if state.ndim == 4 else model.layernorm(state) for state in states]
        states = states or [output.last_hidden_state]
        return np.hstack(
            [state.mean((2, 3)) if state.ndim == 4 else state[:, 1:].mean(1) for state in states]
        )


@pytest.fixture
def fractals(tmp_path):
    (folder := tmp_path / "fractals").mkdir()
    for right in 0, 1:
        Image.effect_mandelbrot((300, 260), (-2, -1.2, right, 1.2), 30).save(folder / f"{right}.png")
    return folder


@pytest.mark.parametrize(
    "name, asked, layers, dimension, least",
    [
        ("facebook/dinov2-small", None, (4, 6, 8), 1152, 0.999),
        ("facebook/dinov2-small", "12", (), 384, 0.999),
        ("facebook/dinov2-base", None, (4, 6, 8), 2304, 0.999),
        ("microsoft/resnet-50", None, (2, 3), 1536, 0.999),
        ("microsoft/resnet-50", "last", (), 2048, 0.98),
    ],
)
def test_real_backbones_agree_with_plain_transformers(fractals, name, asked, layers, dimension, least):
    joined = join_all(fractals, backbone=name, layers=asked)
    assert joined.vectors.shape == (2, dimension)
    assert joined.provenance.recipe.layers == layers
    assert cosines(joined.vectors, in_plain_transformers(fractals, name, layers, 224)).min() > least
    assert len(joined.provenance.recipe.revision) == 40


@pytest.mark.parametrize(
    "kind, asked, layers, processor",
    [
        ("ViT", None, (1, 2), {}),
        ("ViT", [3, 1], (1, 3), {}),
        ("ConvNext", None, (2, 3), {}),
        (
            "EfficientNet",
            None,
            (),
            {"image_processor_type": "EfficientNetImageProcessor", "include_top": True},
        ),
    ],
)
def test_other_architectures_are_followed(fractals, make_backbone, kind, asked, layers, processor):
    backbone = make_backbone(kind, processor=processor)
    joined = join_all(fractals, backbone=backbone, layers=asked)
    recipe = joined.provenance.recipe
    assert (recipe.layers, recipe.std[0]) == (layers, 0.25**2 if processor else 0.25)
    expected = in_plain_transformers(fractals, backbone, layers, 32)
    np.testing.assert_allclose(joined.vectors, expected, atol=0.05 * abs(expected).max())
    patches = read_patches(fractals / "0.png", recipe, "cpu")[1]
    np.testing.assert_allclose(patches.mean((0, 1, 2)), joined.vectors[0], atol=1e-5)


@pytest.mark.parametrize(
    "kind, settings, cause",
    [
        ("ViTMAE", {}, "do not form a grid"),
        ("ViTMAE", {"mask_ratio": 0.0}, "do not form a grid"),
        (
            "Yolos",
            {"image_size": [32, 32], "num_detection_tokens": 4, "use_mid_position_embeddings": False},
            "a grid",
        ),
        ("ViT", {"processor": {"image_processor_type": "MobileViTImageProcessor"}}, "own preprocessing"),
    ],
)
def test_a_backbone_that_cannot_be_followed_is_refused(fractals, make_backbone, kind, settings, cause):
    with pytest.raises(RarefitError, match=cause):
        join_all(fractals, backbone=make_backbone(kind, **settings))


def test_a_processor_without_vnni_or_bfloat16_makes_nearly_the_same_vectors(fractals, tmp_path):
    here, out = join_all(fractals), tmp_path / "there.parquet"
    older = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "RAREFIT_CACHE": str(tmp_path / "other")}
    subprocess.run([sys.executable, "-m", "rarefit", "embed", fractals, "--out", out], env=older, check=True)
    there = source_of(embeddings=out, trained_on=here.provenance).join(pd.Series(["0", "1"]), "")
    assert cosines(here.vectors, there.vectors).min() > 0.9995


def test_a_cached_backbone_is_found_without_the_hub(fractals, monkeypatch):
    trained_on = join_all(fractals).provenance

    def fail(*_, **__):
        pytest.fail("A connection was opened.")

    huggingface_hub.close_session()
    monkeypatch.setattr("socket.getaddrinfo", fail)
    monkeypatch.setattr("socket.socket.connect", fail)
    assert join_all(fractals).provenance == join_all(fractals, trained_on=trained_on).provenance == trained_on


def test_a_gated_backbone_says_how_to_log_in_and_no_usage_data_is_sent(fractals, tmp_path):
    requests = []

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, self.headers["User-Agent"]))
            self.send_response(401)
            self.send_header("X-Error-Code", "GatedRepo")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        Thread(target=hub.serve_forever).start()
        local = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "home")}
        command = [sys.executable, "-m", "rarefit", "embed", fractals, "--backbone", "lab/net", "--out"]
        result = subprocess.run(
            [*command, tmp_path / "v.parquet"], env=os.environ | local, capture_output=True
        )
        hub.shutdown()
    assert b"hf auth login" in result.stderr
    assert all("lab/net" in path and "torch" not in agent for path, agent in requests)


def test_the_processor_file_of_transformers_5_is_read(folder, backbone, tmp_path):
    nested = shutil.copytree(backbone, tmp_path / "nested")
    settings = json.loads((old := nested / "preprocessor_config.json").read_text())
    old.unlink()
    (nested / "processor_config.json").write_text(json.dumps({"image_processor": settings}))
    assert join_all(folder, backbone=nested).provenance.recipe.std == (0.25,) * 3


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"layers": "2,4"}, "layers from 1 to 3"),
        ({"layers": "0"}, "numbers from 1"),
        ({"window": "40,0"}, "width above 0"),
        ({"window": "lung"}, "only 8 bits"),
    ],
)
def test_layers_and_windows_that_cannot_apply_are_refused(folder, backbone, options, cause):
    with pytest.raises(RarefitError, match=cause):
        join_all(folder, backbone=backbone, **options)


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
    assert join_all(folder, backbone=backbone, layers="1").summary.startswith("Images: 40 embedded")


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
    prints = join_all(folder, backbone=backbone).copies()
    assert pd.factorize(prints)[0].tolist() == [*range(40), 3]


def test_missing_and_unreadable_images_are_listed_before_any_is_embedded(folder, backbone):
    (folder / "01.png").write_bytes((folder / "01.png").read_bytes()[:200])
    (folder / "link.png").symlink_to("nowhere.png")
    ids, stages = pd.Series(["00", "01", "gone", "link", "02"]), set()
    with pytest.raises(
        RarefitError, match=r"(?s)3 of 5.*01 is incomplete.*link cannot be opened.*gone is not in"
    ):
        source_of(folder, backbone=backbone).join(ids, "sheet.csv", lambda stage, *_: stages.add(stage))
    assert "Embedding images" not in stages
    joined = source_of(folder, backbone=backbone, skip_bad_images=True).join(ids, "sheet.csv")
    assert joined.found.tolist() == [True, False, False, False, True]
    np.testing.assert_array_equal(joined.vectors.any(axis=1), joined.found)


def test_a_fault_that_only_decoding_shows_is_reported_too(folder, backbone):
    Image.fromarray(np.full((9, 9), np.nan, np.float32)).save(folder / "nan.tiff")
    with pytest.raises(RarefitError, match=r"nan\.tiff holds pixels that are not finite"):
        join_all(folder, backbone=backbone)
    assert join_all(folder, backbone=backbone, skip_bad_images=True).found.sum() == 40


def test_the_embeddings_file_stands_in_for_the_images(folder, backbone, tmp_path):
    embed(folder, out := tmp_path / "vectors.parquet", backbone=backbone)
    from_images = join_all(folder, backbone=backbone)
    source = source_of(embeddings=out, trained_on=from_images.provenance)
    np.testing.assert_array_equal(
        source.join(pd.Series(["07", "03"]), "").vectors, from_images.vectors[[7, 3]]
    )
    assert pd.read_parquet(out).columns.tolist() == ["id", "embedding", "rarefit_hash"]


def test_a_model_refuses_vectors_made_another_way(folder, backbone, make_backbone, tmp_path):
    trained_on, other = join_all(folder, backbone=backbone).provenance, make_backbone(seed=1)
    embed(folder, out := tmp_path / "vectors.parquet", backbone=other)
    with pytest.raises(RarefitError, match="checksum"):
        source_of(embeddings=out, trained_on=trained_on)
    with pytest.raises(RarefitError, match="checksum"):
        join_all(folder, backbone=other, trained_on=trained_on)
    pq.write_table(pq.read_table(out).replace_schema_metadata(), out)
    with pytest.raises(RarefitError, match="does not say how"):
        source_of(embeddings=out, trained_on=trained_on)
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
    with pytest.raises(RarefitError, match="makes patch vectors"):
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
    monkeypatch.setattr("rarefit.images.network.shared_network", None)  # So it cannot run in this process.
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        embed(folder, tmp_path / "out.parquet", backbone=backbone, scheduler=cluster.scheduler_address)
        with cluster.get_client() as client:
            client.run(exec, "import sys; sys.modules['pydicom'] = None", {})
        Image.new("L", (9, 9)).save(folder / "new.png")
        with pytest.raises(RarefitError, match="lacks rarefit or its `images` extra"):
            embed(folder, tmp_path / "other.parquet", backbone=backbone, scheduler=cluster.scheduler_address)
    np.testing.assert_array_equal(
        np.stack(pd.read_parquet(tmp_path / "out.parquet")["embedding"]), local.vectors
    )
