from io import BytesIO

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from imagecodecs import htj2k_encode, jpeg2k_encode, jpeg8_encode, jpegls_encode
from PIL import Image
from pydicom import Dataset, dcmread, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate

from rarefit.images.levels import BadImage
from rarefit.images.pixels import check_image, read_image, to_square

GREY = np.add.outer(np.arange(48) * 3, np.arange(40) * 2).astype(np.uint8)  # Never white.
TWELVE = np.rint(GREY * (4095 / 255)).astype(np.uint16)


def saved(pixels, format="PNG", **options):
    image = Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels
    image.save(buffer := BytesIO(), format, **options)
    return buffer.getvalue()


def dicom(pixels, photometric="MONOCHROME2", bits=12, syntax=None, **tags):
    header = Dataset()
    header.file_meta = FileMetaDataset()
    header.SOPClassUID, header.SOPInstanceUID = uid.SecondaryCaptureImageStorage, "1.2.3"
    header.set_pixel_data(pixels, photometric, bits, generate_instance_uid=False)
    header.update(tags)
    if syntax:
        header.compress(syntax)
    header.save_as(buffer := BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


def shown(data):
    check_image(data)
    return np.asarray(read_image(data)).astype(int)


def test_every_phantom_is_the_same_picture(shared):
    reference = np.asarray(Image.open(shared / "hard/phantom_8bit.png"))
    errors = {
        path.name: abs(shown(path.read_bytes()) - reference).max() for path in shared.glob("hard/phantom*")
    }
    assert errors.pop("phantom_exif.jpg") <= 3
    assert list(errors.values()) == [0] * 10


@pytest.mark.parametrize(
    "name, cause", [("bad_truncated.png", "incomplete"), ("bad_multiframe.dcm", "3 frames")]
)
def test_bad_files_are_found_without_decoding(shared, name, cause):
    with pytest.raises(BadImage, match=cause):
        check_image((shared / "hard" / name).read_bytes())


def test_published_rgba_radiographs_are_grey(shared):
    paths = [path for path in shared.glob("data/nih/full_size/*") if Image.open(path).mode == "RGBA"]
    assert len(paths) == 2
    for path in paths:
        np.testing.assert_array_equal(shown(path.read_bytes()), Image.open(path).getchannel("R"))


@pytest.mark.parametrize(
    "data",
    [
        saved(TWELVE),
        saved(GREY.astype(np.uint16) * 257, "TIFF"),
        saved(4095 - TWELVE, "TIFF", tiffinfo={262: 0}),
        saved(Image.fromarray(GREY).convert("P")),
        saved(Image.fromarray(GREY).convert("LA")),
        dicom(TWELVE),
        dicom(TWELVE, bits=16),
        dicom(GREY, bits=8),
        dicom(TWELVE, RescaleSlope=1, RescaleIntercept=0),
        dicom(4095 - TWELVE, RescaleSlope=-2, RescaleIntercept=7),
        dicom(4095 - TWELVE, "MONOCHROME1", PresentationLUTShape="INVERSE"),
        dicom(TWELVE, WindowCenter=[2048, 100], WindowWidth=[4096, 50]),
        dicom(TWELVE, WindowCenter=None, WindowWidth=None),
        dicom(TWELVE, syntax=uid.RLELossless),
    ],
    ids=lambda data: "file",
)
def test_storage_does_not_change_the_picture(data):
    np.testing.assert_array_equal(shown(data), GREY)


@pytest.mark.parametrize(
    "syntax, frame, tolerance",
    [
        (uid.JPEGBaseline8Bit, jpeg8_encode(GREY, level=98), 3),
        (uid.JPEGExtended12Bit, jpeg8_encode(TWELVE, level=98, bitspersample=12), 3),
        (uid.JPEGLosslessSV1, jpeg8_encode(TWELVE, lossless=True, predictor=1, bitspersample=12), 0),
        (uid.JPEGLossless, jpeg8_encode(TWELVE, lossless=True, predictor=6, bitspersample=16), 0),
        (uid.JPEGLSLossless, jpegls_encode(TWELVE), 0),
        (uid.JPEG2000Lossless, jpeg2k_encode(TWELVE, codecformat="j2k", bitspersample=12), 0),
        (uid.HTJ2KLossless, htj2k_encode(TWELVE, reversible=True), 0),
    ],
    ids=lambda value: getattr(value, "keyword", ""),
)
def test_compressed_dicom(syntax, frame, tolerance):
    header = dcmread(BytesIO(dicom(GREY, bits=8) if syntax == uid.JPEGBaseline8Bit else dicom(TWELVE)))
    header.file_meta.TransferSyntaxUID, header.PixelData = syntax, encapsulate([bytes(frame)])
    header.save_as(buffer := BytesIO())
    assert abs(shown(buffer.getvalue()) - GREY).max() <= tolerance


@given(
    st.integers(1, 3), st.integers(-1000, 1000), st.integers(-500, 500), st.integers(2, 4000), st.booleans()
)
def test_rescale_then_window_then_invert(slope, intercept, centre, width, inverted):
    stored = np.linspace(-2000, 2000, 600).astype(np.int16).reshape(20, 30)
    tags = {
        "RescaleSlope": slope,
        "RescaleIntercept": intercept,
        "WindowCenter": centre,
        "WindowWidth": width,
    }
    unit = np.clip((stored * float(slope) + intercept - (centre - 0.5)) / (width - 1) + 0.5, 0, 1)
    pixels = shown(dicom(stored, "MONOCHROME1" if inverted else "MONOCHROME2", 16, **tags))
    np.testing.assert_allclose(pixels, 255 * (1 - unit if inverted else unit), atol=0.501)


def test_a_lookup_table_is_preferred_to_a_window():
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [256, 0, 12])
    table.add_new("LUTData", "US", np.rint(np.linspace(4095, 0, 256)).astype(int).tolist())
    data = dicom(GREY, bits=8, VOILUTSequence=[table], WindowCenter=10, WindowWidth=5)
    np.testing.assert_array_equal(shown(data), 255 - GREY)


def test_colour_stays_colour():
    colour = np.dstack([GREY, 255 - GREY, GREY // 2])
    for data in saved(colour), dicom(colour, "RGB", 8):
        np.testing.assert_array_equal(shown(data), colour)


def test_a_16_bit_picture_is_turned_upright():
    (exif := Image.Exif())[0x0112] = 6
    np.testing.assert_array_equal(shown(saved(np.rot90(TWELVE), exif=exif)), GREY)


def test_resizing_keeps_the_edges():
    wide = np.zeros((100, 300), np.uint8)
    wide[:, :10] = wide[:, -10:] = 255
    assert np.asarray(to_square(Image.fromarray(wide), 64))[:, [0, -1]].min() > 240


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "data, cause",
    [
        (b"", "not a PNG"),
        (saved(GREY, "JPEG")[:-60], "incomplete"),
        (saved(GREY, "TIFF")[:-60], "incomplete"),
        (dicom(TWELVE)[:-60], "incomplete"),
        (dicom(TWELVE, syntax=uid.RLELossless)[:-60], "incomplete"),
        (saved(GREY, "TIFF", save_all=True, append_images=[Image.fromarray(GREY)]), "2 frames"),
        (saved(Image.new("1", (9000, 9000))), "9,000 x 9,000 pixels, over the limit of 80,000,000"),
        (saved(Image.new("1", (14000, 14000))), "limit of 80,000,000"),
        (dicom(TWELVE, Rows=60000, Columns=60000), "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "file",
)
def test_the_early_check_names_the_cause(data, cause):
    with pytest.raises(BadImage, match=cause):
        check_image(data)
