"""What a DICOM file holds, how it says to show its frames, and the few header facts that rarefit uses."""

import re
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any, Literal

import imagecodecs
import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.multival import MultiValue
from pydicom.pixels import apply_color_lut, convert_color_space, get_decoder, iter_pixels
from pydicom.pixels.decoders.base import DecodeRunner
from pydicom.pixels.utils import get_expected_length

from rarefit.images.levels import BadImage, Curve, Frame, Picture, choose_slices, linear_window, ramp, show
from rarefit.images.recipes import Window

_FACTS = {
    "patient": "PatientID",
    "study": "StudyInstanceUID",
    "series": "SeriesInstanceUID",
    "accession": "AccessionNumber",
    "modality": "Modality",
    "view": "ViewPosition",
    "site": "InstitutionName",
}
_LOSSLESS_JPEG = (uid.JPEGLossless, uid.JPEGLosslessSV1)
_NOT_SCANS = ("SEG", "RTDOSE", "SR", "DOC", "KO", "PR")  # Modalities whose files may still hold pixels.
_AID_TYPE = r"(?i)locali[sz]er|screen ?save|dose_info|som5 prot"
_AID_SERIES = r"(?i)dose (report|record|info|summary)|patient protocol|screen ?(save|shot)|scout|topogram"


def role_in_study(path: Path) -> tuple[Literal["scan", "aid", "other"], str | None]:
    """What a file is, and its study's UID. A damaged file counts as a scan, so that it gets reported.

    Aids are scouts, screenshots and scanned forms. Others are reports, segmentations and the like.
    """
    tags = ["SOPClassUID", "Modality", "Rows", "ImageType", "SeriesDescription", "ConversionType"]
    try:
        header = dcmread(path, stop_before_pixels=True, force=True, specific_tags=[*tags, "StudyInstanceUID"])
        kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
        if _is_derived(header) or not ("Rows" in header or not kind or "Image" in kind.name):
            return "other", None
        is_aid = (
            re.search(_AID_TYPE, str(header.get("ImageType")))
            or re.search(_AID_SERIES, str(header.get("SeriesDescription")))
            or header.get("ConversionType") == "SD"
        )
        return "aid" if is_aid else "scan", str(header.get("StudyInstanceUID") or path.parent.parent)
    except Exception:  # pydicom raises errors of every class on damaged files.
        return "scan", None


def _is_derived(header: Dataset) -> bool:
    return header.get("Modality") in _NOT_SCANS or header.get("SOPClassUID") == uid.SegmentationStorage


def open_dicom(data: bytes) -> tuple[Dataset, list[int]]:
    """The file and the frames to read. Raises for the faults that show without decoding."""
    header = dcmread(BytesIO(data), force=True)
    if _is_derived(header):
        raise BadImage("is a DICOM report or segmentation, not a scan")
    if "Rows" not in header or not (pixels := header.get("PixelData") or header.get("FloatPixelData")):
        raise BadImage("is incomplete, or a DICOM file that holds no image")
    if "TransferSyntaxUID" not in header.file_meta:  # Old files have no preamble, and are not compressed.
        header.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    numbers = choose_slices(header.Columns, header.Rows, int(header.get("NumberOfFrames") or 1))
    if not header.file_meta.TransferSyntaxUID.is_compressed and len(pixels) < get_expected_length(header):
        raise BadImage("is incomplete: its pixels end early")
    return header, numbers


def read_dicom(data: bytes, window: Window | None) -> Picture:
    header, numbers = open_dicom(data)
    stated = header.PhotometricInterpretation
    if window and not stated.startswith("MONOCHROME"):
        raise BadImage("is in colour, so --window cannot apply to it")
    # Lossless JPEG encoders name the channels R, G and B whatever they hold, and pydicom would believe them.
    ybr = stated.startswith("YBR_FULL") and header.file_meta.TransferSyntaxUID in _LOSSLESS_JPEG
    clean: Any = {"correct_unused_bits": False} if _spare_bits_are_clear(header) else {}  # It spares a copy.
    decoded = iter_pixels(header, indices=numbers, view_only=True, raw=ybr, **clean)
    decoded = (convert_color_space(frame, "YBR_FULL", "RGB") if ybr else frame for frame in decoded)
    frames = {n: _frame(stored, header, n) for n, stored in zip(numbers, decoded, strict=True)}
    picture = show(frames, window)
    revised = picture.facts.get("revised") or _was_misread(header, frames[0])
    return Picture(picture.slices, picture.facts | header_facts(header) | {"revised": revised})


def _spare_bits_are_clear(header: Dataset) -> bool:
    plain = header.file_meta.TransferSyntaxUID in (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)
    unsigned = plain and (header.BitsAllocated, header.get("PixelRepresentation")) == (16, 0)
    return unsigned and np.frombuffer(header.PixelData, "<u2").max() < 2**header.BitsStored


def _was_misread(header: Dataset, frame: Frame) -> bool:
    """Release 0.1 passed over functional groups and padding, and took a table's descriptor at its word."""
    for table in header.get("VOILUTSequence", [])[:1]:
        _, first, bits = table.LUTDescriptor
        if bits <= 8 or first >= 2**15 or bits != int(_entries(table).max()).bit_length():
            return True
    shown: Any = (
        frame.window(frame.rescale(np.array(frame.padding))) if frame.window and frame.padding else []
    )
    return "SharedFunctionalGroupsSequence" in header or any(grey != frame.inverted for grey in shown)


def header_facts(header: Dataset) -> dict[str, Any]:
    """In readable form. `position` is in millimetres, along the normal of the slice."""
    facts: dict[str, Any] = {name: str(header.get(tag) or "").strip() or None for name, tag in _FACTS.items()}
    with suppress(AttributeError, TypeError, ValueError):
        normal = np.cross(*np.array(header.ImageOrientationPatient, float).reshape(2, 3))
        facts["position"] = float(normal @ np.array(header.ImagePositionPatient, float))
    return facts | {"frames": int(header.get("NumberOfFrames") or 1)}


def _frame(stored: np.ndarray, header: Dataset, number: int) -> Frame:
    if header.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(stored, header)[..., :3]
        return Frame(colours, window=ramp(0, 255 if colours.max() < 256 else 2**16 - 1))
    bits = header.get("BitsStored", 32)
    if stored.ndim == 3:
        return Frame(stored, window=ramp(0, 2**bits - 1) if bits <= 8 else None)
    signed = stored.dtype.kind == "i"
    rescale = _rescale(_group(header, number, "PixelValueTransformationSequence"), signed)
    ends = rescale(np.array([0, 2.0**bits - 1]))
    window = _window(_group(header, number, "FrameVOILUTSequence"), signed or ends.min() < 0)
    if window is None and bits <= 8 and not signed:
        window = ramp(ends.min(), ends.max())
    limits = [header.get(tag) for tag in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    padding = np.array([limit for limit in limits if isinstance(limit, int)]).astype(stored.dtype).tolist()
    # The two tags state one inversion; a file that has both is not inverted twice.
    inverted = header.PhotometricInterpretation == "MONOCHROME1"
    inverted |= header.get("PresentationLUTShape") == "INVERSE"
    return Frame(stored, rescale, window, tuple(padding), inverted)


def _group(header: Dataset, number: int, name: str) -> Dataset:
    """Enhanced files keep the rescale and the window in functional groups: the frame's own, or shared."""
    for sequence, item in ("PerFrameFunctionalGroupsSequence", number), ("SharedFunctionalGroupsSequence", 0):
        with suppress(AttributeError, IndexError):
            return getattr(getattr(header, sequence)[item], name)[0]
    return header


def _rescale(tags: Dataset, signed: bool) -> Curve:
    if tags.get("ModalityLUTSequence"):
        return _table(tags.ModalityLUTSequence[0], signed, to_unit=False)
    slope, intercept = _number(tags, "RescaleSlope") or 1, _number(tags, "RescaleIntercept")
    return lambda stored: stored * slope + intercept


def _window(tags: Dataset, signed: bool) -> Curve | None:
    """The file's first table or window."""
    if tags.get("VOILUTSequence"):
        return _table(tags.VOILUTSequence[0], signed, to_unit=True)
    centre, width = _number(tags, "WindowCenter"), _number(tags, "WindowWidth")
    if tags.get("WindowCenter") is None or not width > 0:
        return None
    if tags.get("VOILUTFunction") == "SIGMOID":
        return lambda values: 0.5 + np.tanh(2 * (values - centre) / width) / 2
    return linear_window(centre, width, exact=tags.get("VOILUTFunction") == "LINEAR_EXACT")


def _table(table: Dataset, signed: bool, to_unit: bool) -> Curve:
    """PS3.3 C.11.2.1.1. Implicit VR does not record whether the first mapped value has a sign."""
    first, entries = table.LUTDescriptor[1], _entries(table)
    # The stated depth of the entries is often that of their container, so use the bits that they fill.
    white = 2 ** max(8, int(entries.max()).bit_length()) - 1 if to_unit else 1
    first -= 2**16 if signed and first >= 2**15 else 0
    return lambda values: entries.take(np.rint(values - first).astype(int), mode="clip") / white


def _entries(table: Dataset) -> np.ndarray:
    if not isinstance(data := table.LUTData, bytes):
        return np.array(data)
    return np.frombuffer(data, "u1" if len(data) == table.LUTDescriptor[0] else "<u2")


def _number(tags: Dataset, name: str) -> float:
    """The first of several values, and 0 for an empty tag."""
    value = tags.get(name)
    return float((value[0] if isinstance(value, MultiValue) else value) or 0)


# This module is also a pydicom plugin, for the compressions that Pillow cannot decode. Of pydicom's own,
# pylibjpeg-libjpeg is under the GPL, and GDCM's wheel crashes the process if Pillow is imported after it.
_CODECS = {
    **dict.fromkeys([uid.JPEGExtended12Bit, *_LOSSLESS_JPEG], "jpeg8"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls"),
    **dict.fromkeys([uid.JPEG2000, uid.JPEG2000Lossless], "jpeg2k"),
    **dict.fromkeys([uid.HTJ2K, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL], "jpeg2k"),
}
is_available = _CODECS.__contains__


def decode_frame(frame: bytes, runner: DecodeRunner) -> bytes:
    codec, options = _CODECS[runner.transfer_syntax], {}
    # The colours are converted afterwards, by the header, so the JPEG decoder must leave them as they are.
    if codec == "jpeg8" and runner.samples_per_pixel == 3:
        options = {"colorspace": "RGB", "outcolorspace": "RGB"}
        if runner.transfer_syntax in _LOSSLESS_JPEG and frame[6:10] == b"JFIF":
            codec, options = "jpegsof3", {}  # libjpeg-turbo misreads such frames, even those that it wrote.
    pixels = getattr(imagecodecs, f"{codec}_decode")(frame, **options)
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    runner.set_option("planar_configuration", 0)
    if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):  # JPEG 2000 undoes these itself.
        runner.set_option("photometric_interpretation", "RGB")
    return pixels.tobytes()


for _syntax in _CODECS:
    get_decoder(_syntax).add_plugin("rarefit", (__name__, "decode_frame"))
