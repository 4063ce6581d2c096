"""`rarefit embed` beside a plain float32 transformers loop and OpenVINO, for small PNG and large DICOM files.

Each is timed as a whole program, start-up included, and rarefit starts from an empty cache. The peers run the
whole network. OpenVINO's model is converted before the clock starts. Name a case to run only that one.
The case `copies` times the search for near-copies, up to the size of the NIH archive.
"""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from benchmarks.harness import print_table

BACKBONE, LAYERS, SIZE, BATCH = "facebook/dinov2-small", (4, 6, 8), 224, 16
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
CASES = {"png": (1000, 256, 256), "dicom": (200, 2500, 2048)}  # Files, rows, columns.

sys.modules["openvino_telemetry"] = None  # Where it is installed, OpenVINO would send usage data through it.


def write_images(folder: Path, case: str) -> None:
    from pydicom import Dataset, uid

    rng, (count, rows, columns) = np.random.default_rng(0), CASES[case]
    noise = rng.integers(64, size=(rows, columns), dtype=np.uint16)
    for number in range(count):
        shapes = Image.fromarray(rng.integers(30, 220, (12, 12), np.uint8)).resize((columns, rows))
        pixels = np.asarray(shapes, np.uint16) * 15 + noise
        if case == "png":
            Image.fromarray((pixels // 16).astype(np.uint8)).save(folder / f"{number:04}.png")
            continue
        header = Dataset()
        header.SOPClassUID = uid.DigitalXRayImageStorageForPresentation
        header.set_pixel_data(pixels, "MONOCHROME2", 12)
        header.WindowCenter, header.WindowWidth = 2048, 4096
        header.save_as(folder / f"{number:04}.dcm", enforce_file_format=True)


def network_input(path: Path) -> np.ndarray:
    if path.suffix == ".dcm":
        from pydicom import dcmread

        header = dcmread(path)
        unit = (header.pixel_array - np.float32(header.WindowCenter)) / np.float32(header.WindowWidth) + 0.5
        image = Image.fromarray((255 * unit.clip(0, 1) + 0.5).astype(np.uint8))
    else:
        image = Image.open(path)
    square = np.asarray(image.resize((SIZE, SIZE), Image.Resampling.BICUBIC).convert("RGB"), np.float32)
    return ((square / 255 - MEAN) / STD).transpose(2, 0, 1)


def plain_loop(paths: list[Path], scratch: Path) -> None:
    """Keeps the layers that rarefit uses, as the reference for its vectors."""
    import torch
    from transformers import AutoModel

    model, vectors = AutoModel.from_pretrained(BACKBONE), []
    for start in range(0, len(paths), BATCH):
        inputs = torch.from_numpy(np.stack([network_input(path) for path in paths[start : start + BATCH]]))
        with torch.inference_mode():
            states = model(inputs, output_hidden_states=True).hidden_states
            vectors.append(torch.hstack([model.layernorm(states[layer])[:, 1:].mean(1) for layer in LAYERS]))
    np.save(scratch / "plain.npy", torch.cat(vectors).numpy())


def convert(paths: list[Path], scratch: Path) -> None:
    import openvino
    import torch
    from transformers import AutoModel

    model, example = AutoModel.from_pretrained(BACKBONE), torch.zeros(1, 3, SIZE, SIZE)
    converted = openvino.convert_model(model, example_input=example, input=list(example.shape))
    openvino.save_model(converted, scratch / "model.xml", compress_to_fp16=False)


def openvino_loop(paths: list[Path], scratch: Path) -> None:
    """A thread and a stream for each core, in bfloat16 where the processor has it."""
    import openvino

    cores, own = int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count()), threading.local()
    settings = {"NUM_STREAMS": cores, "INFERENCE_NUM_THREADS": cores}
    model = openvino.compile_model(scratch / "model.xml", "CPU", settings)

    def vector(path: Path) -> np.ndarray:
        if not hasattr(own, "request"):
            own.request = model.create_infer_request()
        return own.request.infer(network_input(path)[None])[0][0, 1:].mean(0)

    with ThreadPoolExecutor(cores) as threads:
        np.save(scratch / "openvino.npy", list(threads.map(vector, paths)))


def timed(*arguments: object) -> np.ndarray:
    """The wall-clock and processor seconds of a Python program."""
    start, before = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run([sys.executable, "-m", *map(str, arguments)], check=True, capture_output=True)
    return np.array([time.perf_counter() - start, sum(os.times()[2:4]) - before])


def compare(case: str) -> list[list]:
    import pandas as pd

    with TemporaryDirectory() as name:
        (folder := (scratch := Path(name)) / "images").mkdir()
        write_images(folder, case)
        os.environ["RAREFIT_CACHE"] = str(scratch / "cache")
        times = {"Plain float32 loop": timed("benchmarks.images", "plain_loop", scratch)}
        if find_spec("openvino"):
            timed("benchmarks.images", "convert", scratch)
            times["OpenVINO"] = timed("benchmarks.images", "openvino_loop", scratch)
        times["rarefit"] = timed(
            "rarefit", "embed", folder, "--device", "cpu", "--out", scratch / "v.parquet"
        )
        ours, plain = (
            np.stack(pd.read_parquet(scratch / "v.parquet")["embedding"]),
            np.load(scratch / "plain.npy"),
        )
    cosines = (ours * plain).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(plain, axis=1)
    files = "{:,} {} files of {:,} x {:,}".format(CASES[case][0], case.upper(), *CASES[case][1:])
    lowest = {"rarefit": f"{cosines.min():.4f}"}
    return [
        [files, program, len(ours) / seconds[0], *(seconds / times["rarefit"]), lowest.get(program, "")]
        for program, seconds in times.items()
    ]


def search_copies(count: int) -> list[list]:
    """Invented thumbnails and vectors, of which 1,000 are recompressed copies and 1,000 cropped ones.

    Their vectors correlate with the originals' at .7 and .45, as those of chest films did once whitened.
    """
    from rarefit.images.likeness import find_copies

    rng = np.random.default_rng(0)
    latent = rng.standard_normal((count, 256), np.float32)
    smooth = np.exp(-(np.subtract.outer(np.arange(48), np.arange(48)) ** 2) / [[[50]], [[2]]]).astype("f4")
    thumbnails = np.empty((count, 48, 48), np.uint8)
    for rows in np.array_split(np.arange(count), 100):
        layers = smooth @ rng.standard_normal((len(rows), 2, 48, 48), np.float32) @ smooth
        thumbnails[rows] = (128 + 3 * layers.sum(axis=1)).clip(0, 255)
    for row in range(2000):
        box, alike = ((0, 0, 48, 48), 0.7) if row < 1000 else ((2, 3, 45, 46), 0.45)
        copy = np.asarray(Image.fromarray(thumbnails[row]).resize((48, 48), box=box))
        thumbnails[2000 + row] = copy | rng.integers(2, size=(48, 48))
        latent[2000 + row] = alike * latent[row] + (1 - alike**2) ** 0.5 * latent[2000 + row]
    vectors, table = latent @ rng.standard_normal((256, 1152), np.float32), []
    for evidence, pixels in ("Pixels", thumbnails), ("Vectors alone", None):
        start = time.process_time()
        groups = find_copies(vectors, pixels)
        seconds, found = time.process_time() - start, groups[:2000] == groups[2000:4000]
        n_false = int(count - len(np.unique(groups)) - found.sum())
        table.append(
            [f"{count:,}", evidence, seconds, int(found[:1000].sum()), int(found[1000:].sum()), n_false]
        )
    return table


if __name__ == "__main__":
    if len(sys.argv) == 3 and sys.argv[1] in globals():  # A peer, in a process of its own.
        globals()[sys.argv[1]](sorted(Path(sys.argv[2], "images").iterdir()), Path(sys.argv[2]))
        sys.exit()
    cases = sys.argv[1:] or [*CASES, "copies"]
    if embedded := [case for case in cases if case != "copies"]:
        print_table(
            ["Files", "Program", "Images/s", "Time / rarefit's", "CPU time / rarefit's", "Lowest cosine"],
            (row for case in embedded for row in compare(case)),
        )
    if "copies" in cases:
        print_table(
            ["Images", "Evidence", "CPU seconds", "Recompressed, of 1,000", "Cropped, of 1,000", "False"],
            (row for count in (14_015, 112_120) for row in search_copies(count)),
        )
