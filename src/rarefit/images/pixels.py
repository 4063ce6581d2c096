"""The one path from a file's bytes to pixels: rescale, window, invert, orient, resize."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import PHOTOMETRIC_INTERPRETATION, TiffImageFile

from rarefit.images.dicom import dicom_pixels, open_dicom
from rarefit.images.folders import is_dicom
from rarefit.images.levels import MAX_BYTES, MAX_PIXELS, BadImage, check_shape, range_in_use, to_8_bits

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP")
_WHITE_IS_ZERO = 0


def read_file(path: Path) -> bytes:
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise BadImage(f"takes {size / 1e9:.1f} GB, over the limit of {MAX_BYTES / 1e9:g} GB; reduce it")
        return path.read_bytes()
    except OSError as error:
        raise BadImage(f"cannot be opened: {error.strerror}") from error


def read_image(data: bytes) -> Image.Image:
    """The picture as a viewer shows it, upright, in mode L or RGB."""
    with _explained():
        if is_dicom(data):
            return Image.fromarray(dicom_pixels(open_dicom(data)))
        image = _open(data)
        # Pillow inverts such a TIFF itself only up to 8 bits.
        tags = image.tag_v2 if isinstance(image, TiffImageFile) else {}
        inverted = tags.get(PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO
        ImageOps.exif_transpose(image, in_place=True)
        return _eight_bits(image, inverted)


def check_image(data: bytes) -> None:
    """Raise what `read_image` would, as far as that can be told at a fraction of its cost."""
    with _explained():
        if is_dicom(data):
            open_dicom(data)
        elif (image := _open(data)).format == "PNG":
            image.verify()
        else:
            image.draft("L", (1, 1))
            image.load()


def to_square(image: Image.Image, size: int) -> Image.Image:
    """Stretch, where the usual centre crop would cut off the edges of the lungs."""
    return image.resize((size, size), Image.Resampling.BICUBIC)


def _open(data: bytes) -> Image.Image:
    image = Image.open(BytesIO(data), formats=_FORMATS)
    # The further frames of a camera's JPEG (MPO) are previews and depth maps.
    check_shape(*image.size, frames=1 if image.format == "MPO" else getattr(image, "n_frames", 1))
    return image


def _eight_bits(image: Image.Image, inverted: bool) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        return Image.fromarray(to_8_bits(values, *range_in_use(values), inverted))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    if image.mode == "L":
        return image
    red, green, blue = (image := image.convert("RGB")).split()
    return red if red == green == blue else image


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except BadImage:
        raise
    except UnidentifiedImageError as error:
        raise BadImage("is not a PNG, JPEG, TIFF or DICOM image, or its header is damaged") from error
    except Image.DecompressionBombError as error:
        raise BadImage(f"has far more pixels than the limit of {MAX_PIXELS:,}; reduce it") from error
    except Exception as error:  # Decoders raise errors of every class on damaged files.
        raise BadImage(f"is incomplete or cannot be decoded ({' '.join(str(error).split())})") from error
