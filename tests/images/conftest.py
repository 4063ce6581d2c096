import json

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RAREFIT_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def make_backbone(tmp_path_factory):
    """Save a real network of toy size, with seeded random weights, as transformers does."""
    import torch
    import transformers

    def make(kind="Dinov2", seed=0, processor=None, **more):
        settings = {
            "hidden_size": 16,
            "num_hidden_layers": 3,
            "num_attention_heads": 2,
            "image_size": 32,
            "patch_size": 8,
        }
        if kind in ("ResNet", "ConvNext"):
            settings = {"hidden_sizes": [8, 8, 16, 16], "depths": [1, 1, 1, 1], "embedding_size": 8}
        if kind == "EfficientNet":
            settings = {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128}
        folder = tmp_path_factory.mktemp(kind)
        torch.manual_seed(seed)
        config = getattr(transformers, f"{kind}Config")(**settings | more)
        transformers.AutoModel.from_config(config).save_pretrained(folder)
        preprocessor = {
            "image_processor_type": "ViTImageProcessor",
            "size": 32,
            "image_mean": [0.5] * 3,
            "image_std": [0.25] * 3,
        }
        (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor | (processor or {})))
        return folder

    return make


@pytest.fixture(scope="session")
def backbone(make_backbone):
    return make_backbone()


@pytest.fixture
def folder(tmp_path):
    """Forty pictures of noise, 00.png to 39.png."""
    from PIL import Image

    (folder := tmp_path / "images").mkdir()
    for number, pixels in enumerate(
        np.random.default_rng(0).integers(256, size=(40, 48, 40), dtype=np.uint8)
    ):
        Image.fromarray(pixels).save(folder / f"{number:02}.png")
    return folder


@pytest.fixture(scope="session")
def film():
    """Write a picture of seeded blotches with fine grain. A DICOM file takes tags."""
    from PIL import Image
    from pydicom import Dataset, uid

    def write(path, seed, tone=120, spot=False, **tags):
        rng = np.random.default_rng(seed)
        layers = (Image.fromarray(rng.normal(0, 1, (n, n)).astype("f4")).resize((96, 96)) for n in (5, 24))
        pixels = (tone + sum(w * np.asarray(x) for w, x in zip((25, 12), layers, strict=True))).clip(0, 255)
        if spot:
            pixels[24:72, 24:72] = 255
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix != ".dcm":
            Image.fromarray(pixels.astype(np.uint8)).save(path)
            return path
        header = Dataset()
        header.SOPClassUID = uid.DigitalXRayImageStorageForPresentation
        header.set_pixel_data(pixels.astype(np.uint8), "MONOCHROME2", 8)
        header.update(tags)
        header.save_as(path, enforce_file_format=True)
        return path

    return write
