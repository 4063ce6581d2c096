"""DICOM pixels as a viewer shows them, in the standard's order: rescale, window, invert."""

from io import BytesIO

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi, apply_windowing
from pydicom.pixels.utils import get_expected_length

from rarefit.images.codecs import register_codecs
from rarefit.images.levels import BadImage, check_shape, range_in_use, to_8_bits

register_codecs()


def open_dicom(data: bytes) -> Dataset:
    """Parse the file, and find the faults that show without decoding."""
    header = dcmread(BytesIO(data))
    if not all(name in header for name in ("PixelData", "Rows", "Columns")):
        raise BadImage("is incomplete, or a DICOM file that holds no image")
    check_shape(header.Columns, header.Rows, int(header.get("NumberOfFrames") or 1))
    compressed = header.file_meta.TransferSyntaxUID.is_compressed
    if not compressed and len(header.PixelData) < get_expected_length(header):
        raise BadImage("is incomplete: its pixels end early")
    return header


def dicom_pixels(header: Dataset) -> np.ndarray:
    """8 bits, grey (rows, columns) or colour (rows, columns, 3)."""
    stored = header.pixel_array
    if header.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(stored, header)[..., :3]
        return to_8_bits(colours, *range_in_use(colours))
    if stored.ndim == 3:
        return to_8_bits(stored, 0, 2**header.BitsStored - 1)
    if stored.itemsize > 2:
        return _display(stored, header)
    # Millions of pixels share a few thousand levels, so transform the levels and look the pixels up.
    low, high = int(stored.min()), int(stored.max())
    levels = np.arange(low, high + 1).astype(stored.dtype)
    return _display(levels, header)[np.subtract(stored, low, dtype=np.int32)]


def _display(stored: np.ndarray, header: Dataset) -> np.ndarray:
    values, black, white = _window(apply_modality_lut(stored, header), stored, header)
    # The two tags state one inversion; a file that has both is not inverted twice.
    inverted = header.PhotometricInterpretation == "MONOCHROME1"
    return to_8_bits(values, black, white, inverted or header.get("PresentationLUTShape") == "INVERSE")


def _window(values: np.ndarray, stored: np.ndarray, header: Dataset) -> tuple[np.ndarray, float, float]:
    """The rescaled values through the file's first table or window, with their black and white."""
    if header.get("VOILUTSequence"):
        bits = header.VOILUTSequence[0].LUTDescriptor[2]
        return apply_voi(np.rint(values).astype(int), header), 0, 2**bits - 1
    if header.get("WindowCenter") is not None and header.get("WindowWidth"):
        black, white = apply_windowing(np.array([-np.inf, np.inf]), header)
        return apply_windowing(values, header), black, white
    if header.get("ModalityLUTSequence"):
        return values, *range_in_use(values)
    # 16 bits stored is often only the size of the container, and signed data use little of their range.
    stated = header.PixelRepresentation == 0 and header.BitsStored < 16
    ends = (0, 2**header.BitsStored - 1) if stated else range_in_use(stored)
    black, white = sorted(apply_modality_lut(np.array(ends), header))
    return values, black, white
