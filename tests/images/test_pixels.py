import gzip
from io import BytesIO

import nibabel
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from imagecodecs import htj2k_encode, jpeg2k_encode, jpeg8_encode, jpegls_encode, png_encode, tiff_encode
from PIL import Image
from pydicom import Dataset, dcmread, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate

from rarefit.images.levels import BadImage
from rarefit.images.pixels import as_seen, check_image, read_picture
from rarefit.images.recipes import read_recipe
from rarefit.options import Options

GREY = np.add.outer(np.arange(48) * 3, np.arange(40) * 3).clip(max=255).astype(np.uint8)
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


def item(**tags):
    dataset = Dataset()
    for name, value in tags.items():
        dataset.add_new(name, *value) if isinstance(value, tuple) else setattr(dataset, name, value)
    return dataset


def table(descriptor, entries):
    return [item(LUTDescriptor=("US", descriptor), LUTData=("OW", entries.tobytes()))]


def nifti(volume, affine=None, version=nibabel.Nifti1Image):
    return version(volume, np.eye(4) if affine is None else affine).to_bytes()


def shown(data, window=None):
    check_image(data)
    return np.asarray(read_picture(data, window).slices[0]).astype(int)


def test_every_phantom_is_the_same_picture(shared):
    reference = np.asarray(Image.open(shared / "hard/phantom_8bit.png"))
    errors = {
        path.name: abs(shown(path.read_bytes()) - reference).max() for path in shared.glob("hard/phantom*")
    }
    assert errors.pop("phantom_exif.jpg") <= 3
    assert list(errors.values()) == [0] * 10


def test_every_file_that_release_0_1_misread_is_the_reference(shared):
    reference = np.asarray(Image.open(shared / "faults/pixels/reference.png"))
    errors = [abs(shown(path.read_bytes()) - reference).mean() for path in shared.glob("faults/pixels/*")]
    assert len(errors) == 13 and max(errors) < 1


def test_a_truncated_file_is_found_without_decoding(shared):
    with pytest.raises(BadImage, match="incomplete"):
        check_image((shared / "hard/bad_truncated.png").read_bytes())


def test_three_frames_are_not_taken_for_colours(shared):
    slices = read_picture((shared / "hard/bad_multiframe.dcm").read_bytes()).slices
    assert [(image.mode, image.size) for image in slices.values()] == [("L", (40, 48))] * 3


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
        dicom(TWELVE)[132:],
        dicom(TWELVE, RescaleSlope=None, RescaleIntercept=None, VOILUTFunction=""),
        dicom(TWELVE, RescaleSlope="0.0001", WindowCenter="0.20475", WindowWidth="0.4095"),
        dicom(GREY.astype(np.uint16)),
        dicom(TWELVE, VOILUTSequence=table([4096, 0, 8], np.linspace(0, 255, 4096).round().astype("u1"))),
        dicom(TWELVE, VOILUTSequence=table([4096, 0, 16], np.arange(4096, dtype="u2"))),
        dicom(
            TWELVE, RescaleIntercept=-9, VOILUTSequence=table([4096, 65527, 12], np.arange(4096, dtype="u2"))
        ),
        dicom(
            np.where(GREY, TWELVE, 4200).astype("u2"),
            bits=16,
            PixelPaddingValue=4200,
            WindowCenter=2048,
            WindowWidth=4096,
        ),
        saved(TWELVE + 30000),
        png_encode(np.dstack([TWELVE] * 3)),
        png_encode(np.dstack([TWELVE, np.full_like(TWELVE, 65535)])),
        tiff_encode(np.dstack([TWELVE] * 3), photometric="rgb"),
        nifti(TWELVE[::-1, ::-1].T),
        gzip.compress(nifti(TWELVE[::-1, ::-1].T[..., None].astype("f4"), version=nibabel.Nifti2Image)),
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
    assume(len(np.unique(np.rint(255 * unit))) > 1)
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


@given(st.integers(300, 20000), st.integers(2000, 20000), st.integers(1, 3), st.sampled_from([0, 65535]))
def test_text_and_hot_pixels_do_not_set_the_scale(span, offset, rows, extreme):
    values = np.rint(GREY * (span / 255) + offset + span).astype(np.uint16)
    marked = np.vstack([values, np.full((rows, 40), extreme, np.uint16)])
    marked[-1, :3] = [1, 65533, 65534]
    assume(offset + 2.5 * span < 65000)
    assert abs(shown(saved(marked))[:48] - GREY).max() <= 1


def test_a_window_that_misses_gives_way_to_the_pixels_but_not_the_users_own():
    data = dicom(TWELVE + 9000, bits=16, WindowCenter=40, WindowWidth=400)
    assert read_picture(data).facts["window_missed"]
    np.testing.assert_array_equal(shown(data), GREY)
    assert shown(data, (40, 400)).min() == 255


def test_the_users_window_is_in_rescaled_units_in_every_format():
    (volume := nibabel.Nifti1Image(TWELVE[::-1, ::-1].T, np.eye(4))).header.set_slope_inter(1, -1024)
    stated = dicom(TWELVE, RescaleSlope=1, RescaleIntercept=-1024, WindowCenter=40, WindowWidth=80)
    expected = np.clip((TWELVE - 1024.0 + 1350) / 1499, 0, 1) * 255
    for data in stated, volume.to_bytes(), saved(TWELVE.astype("f4") - 1024, "TIFF"):
        np.testing.assert_allclose(shown(data, (-600, 1500)), expected, atol=0.501)


def test_each_frame_of_an_enhanced_file_has_its_own_rescale():
    own = [
        item(PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-k)]) for k in (0, 500)
    ]
    shared = [item(FrameVOILUTSequence=[item(WindowCenter=2048, WindowWidth=4096)])]
    groups = {"PerFrameFunctionalGroupsSequence": own, "SharedFunctionalGroupsSequence": shared}
    slices = read_picture(dicom(np.stack([TWELVE, TWELVE + 500]), bits=16, **groups)).slices
    np.testing.assert_array_equal(list(slices.values()), [GREY, GREY])


def test_a_long_volume_gives_64_slices_on_one_scale():
    ramp = np.broadcast_to(np.arange(1000, dtype="u2")[:, None, None], (1000, 4, 4)).copy()
    for data in dicom(ramp), nifti(ramp.T):
        picture = read_picture(data)
        assert (len(picture.slices), picture.facts["frames"]) == (64, 1000)
        greys = [image.getpixel((0, 0)) for image in picture.slices.values()]
        np.testing.assert_allclose(greys, np.array(list(picture.slices)) * 255 / 999, atol=0.501)


@given(st.permutations(range(3)), st.tuples(*[st.sampled_from([1, -1])] * 3), st.sampled_from([1, 4]))
def test_a_nifti_volume_looks_the_same_in_any_order_of_axes(axes, signs, sagittal_thickness):
    voxels = np.random.default_rng(0).integers(4096, size=(5, 6, 7), dtype="u2")
    upright = nibabel.Nifti1Image(voxels, np.diag([sagittal_thickness, 1, 1, 1]))
    turned = upright.as_reoriented(np.column_stack([axes, signs]))
    expected, slices = (list(read_picture(each.to_bytes()).slices.values()) for each in (upright, turned))
    cut = 2 if sagittal_thickness == 1 else 0
    assert len(slices) == voxels.shape[cut]
    np.testing.assert_array_equal(slices[:: signs[cut]], expected)  # They are numbered as in the file.


@pytest.mark.filterwarnings("ignore:.*component IDs")
def test_lossless_jpeg_in_ybr():
    colour = np.dstack([GREY, 255 - GREY, GREY // 2])
    ybr = np.asarray(Image.fromarray(colour).convert("YCbCr"))
    for space in "YCbCr", "RGB":  # Encoders differ in what they write into the JPEG's own header.
        header = dcmread(BytesIO(dicom(ybr, "YBR_FULL", 8)))
        frame = jpeg8_encode(ybr, lossless=True, colorspace=space, outcolorspace=space)
        header.file_meta.TransferSyntaxUID, header.PixelData = (
            uid.JPEGLosslessSV1,
            encapsulate([bytes(frame)]),
        )
        header.save_as(buffer := BytesIO())
        assert abs(shown(buffer.getvalue()) - colour).max() <= 3


@pytest.mark.parametrize(
    "data, revised",
    [
        (dicom(GREY, bits=8), False),
        (dicom(TWELVE, PixelPaddingValue=0, WindowCenter=2000, WindowWidth=3000), False),
        (dicom(TWELVE, VOILUTSequence=table([4096, 0, 12], np.arange(4096, dtype="u2"))), False),
        (dicom(TWELVE, VOILUTSequence=table([4096, 0, 16], np.arange(4096, dtype="u2"))), True),
        (dicom(TWELVE, PixelPaddingValue=4095, WindowCenter=2000, WindowWidth=3000), True),
        (dicom(TWELVE // 2), True),
    ],
    ids=lambda value: "file",
)
def test_files_that_release_0_1_showed_differently_are_marked(data, revised):
    assert read_picture(data).facts["revised"] == revised


def test_resizing_keeps_the_edges(tmp_path, backbone):
    wide = np.zeros((100, 300), np.uint8)
    wide[:, :20] = wide[:, -20:] = 255
    (path := tmp_path / "wide.png").write_bytes(saved(wide))
    [square] = as_seen(path, read_recipe(Options(backbone=backbone)))[1].values()
    assert square.size == (32, 32) and np.asarray(square)[:, [0, -1]].min() > 240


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
        (nifti(np.zeros((4, 4, 4, 3), "u2")), "3 volumes"),
        (dicom(GREY, bits=8, Modality="SEG"), "segmentation"),
        (dicom(TWELVE, Rows=60000, Columns=60000), "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "file",
)
def test_the_early_check_names_the_cause(data, cause):
    with pytest.raises(BadImage, match=cause):
        check_image(data)


def test_running_out_of_memory_is_no_fault_of_the_image(monkeypatch):
    def exhausted(*_, **__):
        raise MemoryError

    monkeypatch.setattr(Image, "open", exhausted)
    with pytest.raises(MemoryError):
        read_picture(b"\x89PNG", None)
