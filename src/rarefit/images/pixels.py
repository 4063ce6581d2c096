"""The one path from a file's bytes to the squares that the network sees."""

import gzip
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from rarefit.images.dicom import open_dicom, read_dicom
from rarefit.images.folders import is_dicom
from rarefit.images.levels import (
    MAX_BYTES,
    MAX_PIXELS,
    BadImage,
    Frame,
    Picture,
    choose_slices,
    quiet_readers,
    show,
)
from rarefit.images.recipes import Recipe, Window
from rarefit.notes import RarefitError

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP")
_GZIP, _NIFTI_1, _NIFTI_2 = b"\x1f\x8b", b"n+1\0", b"n+2\0"


def as_seen(path: Path, recipe: Recipe) -> tuple[Picture, dict[int, Image.Image]]:
    """A file, and how the network sees it: a square for each slice that is used, by its number."""
    try:
        with quiet_readers():
            picture = read_picture(read_file(path), recipe.window)
    except BadImage as fault:
        raise RarefitError(f"{path} {fault}.") from fault
    return picture, squares(picture, recipe)


def squares(picture: Picture, recipe: Recipe) -> dict[int, Image.Image]:
    """Stretched, where the usual centre crop would cut off the edges of the lungs."""
    # Averaging blocks of pixels first is several times as fast, and changes them by under a grey level.
    size, gap = (recipe.size, recipe.size), 2 if recipe.precision == "int8" else None
    return {n: image.resize(size, Image.Resampling.BICUBIC, None, gap) for n, image in picture.slices.items()}


def read_file(path: Path) -> bytes:
    try:
        _check_size(path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise BadImage(f"cannot be opened: {error.strerror}") from error


def read_picture(data: bytes, window: Window | None = None) -> Picture:
    """As a viewer shows it: upright, in mode L or RGB."""
    with _explained():
        read = read_dicom if is_dicom(data) else _read_nifti if _is_nifti(data) else _read_ordinary
        return read(data, window)


def check_image(data: bytes) -> None:
    """Raise what `read_picture` would, as far as that can be told at a fraction of its cost."""
    with _explained():
        if is_dicom(data):
            open_dicom(data)
        elif _is_nifti(data):
            _open_nifti(data)
        elif (image := _open_ordinary(data)).format == "PNG":
            image.verify()
        else:
            image.draft("L", (1, 1))
            image.load()


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise BadImage(f"takes {size / 1e9:.1f} GB, over the limit of {MAX_BYTES / 1e9:g} GB; reduce it")


def _open_ordinary(data: bytes) -> Image.Image:
    image = Image.open(BytesIO(data), formats=_FORMATS)
    # The further frames of a camera's JPEG (MPO) are previews and depth maps.
    if image.format != "MPO" and (frames := getattr(image, "n_frames", 1)) > 1:
        raise BadImage(f"holds {frames} frames; save the one you want as a file of its own")
    choose_slices(*image.size, 1)
    return image


def _read_ordinary(data: bytes, window: Window | None) -> Picture:
    image = _open_ordinary(data)
    tiff = getattr(image, "tag_v2", {})
    bits = data[24] if image.format == "PNG" else tiff.get(Tag.BitsPerSample, [8])[0]
    if bits == 16 and image.mode in ("RGB", "RGBA"):  # Pillow would keep only the high byte.
        values = (imagecodecs.tiff_decode if tiff else imagecodecs.png_decode)(data)
        values = np.moveaxis(values, 0, 2) if tiff.get(Tag.PlanarConfiguration) == 2 else values
        picture = show({0: Frame(values[..., :3] if values.shape[2] > 2 else values[..., 0])}, window)
        picture.slices[0].getexif()[Tag.Orientation] = image.getexif().get(Tag.Orientation, 1)
        return Picture({0: _plain(picture.slices[0])}, picture.facts)
    if image.mode.startswith(("I", "F")):
        white_is_zero = tiff.get(Tag.PhotometricInterpretation) == 0  # Pillow inverts only up to 8 bits.
        return show({0: Frame(np.asarray(ImageOps.exif_transpose(image)), inverted=white_is_zero)}, window)
    if window:
        raise BadImage("has only 8 bits, so --window cannot apply to it")
    return Picture({0: _plain(image)})


def _plain(image: Image.Image) -> Image.Image:
    """Upright, laid over black, and in colour only if it has any."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    if image.mode == "L":
        return image
    red, green, blue = (image := image.convert("RGB")).split()
    return red if red == green == blue else image


def _is_nifti(data: bytes) -> bool:
    return data.startswith(_GZIP) or data[344:348] == _NIFTI_1 or data[4:8] == _NIFTI_2


def _open_nifti(data: bytes) -> Any:
    import nibabel  # Slow to import, and most studies have no NIfTI file.

    stream = gzip.GzipFile(fileobj=BytesIO(data)) if data.startswith(_GZIP) else BytesIO(data)
    version = nibabel.Nifti2Image if stream.read(8)[4:] == _NIFTI_2 else nibabel.Nifti1Image
    volume = version.from_stream(stream)
    if (count := np.prod(volume.shape[3:])) > 1:
        raise BadImage(f"holds {count} volumes; save the one you want as a file of its own")
    _check_size(np.prod(volume.shape, dtype=float) * volume.get_data_dtype().itemsize)
    return volume


def _read_nifti(data: bytes, window: Window | None) -> Picture:
    """Axial slices, unless the voxels are clearly thicker in another direction, as radiologists view them."""
    from nibabel.orientations import apply_orientation, io_orientation

    volume = _open_nifti(data)
    proxy, orientation = volume.dataobj, io_orientation(volume.affine)
    stored = proxy.get_unscaled().reshape((*volume.shape, 1)[:3])
    thickness = np.where(np.equal(stored.shape, 1), np.inf, np.linalg.norm(volume.affine[:3, :3], axis=0))
    axis, direction = orientation[np.argmax(thickness * np.where(orientation[:, 0] == 2, 1.5, 1))].astype(int)
    slices = np.moveaxis(apply_orientation(stored, orientation), axis, 0)[:, ::-1, ::-1].transpose(0, 2, 1)
    numbers = range(len(slices))[::direction]
    frames = {
        numbers[k]: Frame(np.ascontiguousarray(slices[k]), lambda values: values * proxy.slope + proxy.inter)
        for k in choose_slices(*slices.shape[::-1])
    }
    picture = show(dict(sorted(frames.items())), window)
    return Picture(picture.slices, {"frames": len(slices)})


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (BadImage, MemoryError):
        raise
    except UnidentifiedImageError as error:
        raise BadImage("is not a PNG, JPEG, TIFF, DICOM or NIfTI image, or its header is damaged") from error
    except Image.DecompressionBombError as error:
        raise BadImage(f"has far more pixels than the limit of {MAX_PIXELS:,}; reduce it") from error
    except Exception as error:  # Decoders raise errors of every class on damaged files.
        raise BadImage(f"is incomplete or cannot be decoded ({' '.join(str(error).split())})") from error
