"""Folders as hospitals export them: DICOM files among reports, volumes, and models from release 0.1."""

import json
import os
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

import rarefit
from rarefit import RarefitError
from rarefit.images import folder_sheet, open_source
from rarefit.images.matching import pseudonym
from rarefit.options import Options

FORMAT_1 = Path(__file__).parents[1] / "formats/1"
NOISE = np.random.default_rng(0).integers(4096, size=(6, 24, 24), dtype=np.uint16)


def write_dicom(path, pixels=None, kind=uid.CTImageStorage, **tags):
    header = Dataset()
    header.file_meta = FileMetaDataset()
    header.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    header.SOPClassUID, header.SOPInstanceUID = kind, uid.generate_uid()
    if pixels is not None:
        header.set_pixel_data(pixels, "MONOCHROME2", 12)
    header.update(tags)
    path.parent.mkdir(parents=True, exist_ok=True)
    header.save_as(path, enforce_file_format=True)


def write_picture(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((NOISE[0] // 16).astype(np.uint8)).save(path)


def join(folder, ids=None, **options):
    ids = folder_sheet(folder)["image"] if ids is None else pd.Series(ids)
    return open_source(Options.of("train", images=folder, **options)).join(ids, "sheet.csv")


def test_reports_segmentations_and_viewer_files_are_skipped_and_counted(tmp_path, backbone):
    export = tmp_path / "export"
    write_dicom(export / "cd/DICOM/IM1", NOISE[0])
    write_dicom(export / "cd/DICOM/SR1", kind=uid.BasicTextSRStorage)
    write_dicom(export / "cd/DICOM/private.dcm", kind="1.3.12.2.1107.5.9.1")
    write_dicom(export / "cd/DICOM/SEG1.dcm", NOISE[1], uid.SegmentationStorage)
    write_dicom(export / "cd/DICOM/dose.dcm", NOISE[2], uid.RTDoseStorage, Modality="RTDOSE")
    (export / "cd/DICOMDIR").touch()
    for name in "cd/pages/preview.jpg", "Viewer/logo.png", "reviewer/film.png", "reviewer/film_mask.png":
        write_picture(export / name)
    assert folder_sheet(export)["image"].tolist() == ["cd/DICOM/IM1", "reviewer/film.png"]
    [note] = join(export, backbone=backbone).notes
    assert note.shareable == "Skipped 7 files: reports, scouts, masks or viewer files."
    assert join(export, ["preview.jpg"], backbone=backbone).found.all()
    with pytest.raises(RarefitError, match="SEG1 is a DICOM report or segmentation"):
        join(export, ["SEG1"], backbone=backbone)


def test_scouts_and_screenshots_are_skipped_unless_their_study_has_nothing_else(tmp_path):
    for name, study, tags in (
        ("axial", "1.1", {"SeriesDescription": "Low dose chest"}),
        ("scout", "1.1", {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}),
        ("dose", "1.1", {"SeriesDescription": "Dose Report"}),
        ("form", "1.1", {"ConversionType": "SD"}),
        ("ultrasound", "1.2", {"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]}),
    ):
        write_dicom(tmp_path / name, NOISE[0], StudyInstanceUID=study, **tags)
    assert folder_sheet(tmp_path)["image"].tolist() == ["axial", "ultrasound"]


def test_an_accession_may_lose_its_zeros_and_is_never_taken_for_a_patient(tmp_path, backbone):
    for k, patient in enumerate(["7001", "7002", "7002"]):
        write_dicom(tmp_path / f"export/IM{k}", NOISE[k], AccessionNumber=f"00{7003 + k}", PatientID=patient)
    joined = join(tmp_path / "export", [7003, 7004, 7002], backbone=backbone, skip_bad_images=True)
    assert joined.counts.tolist() == [1, 1, 0]
    assert joined.summary.endswith("matched to 2 rows by DICOM accession; left 1 other image unused.")


def test_an_export_is_no_folder_of_classes(tmp_path):
    for k in range(3):
        write_dicom(tmp_path / f"PA{k}/IM0", NOISE[k])
    (tmp_path / "DICOMDIR").touch()
    with pytest.raises(RarefitError, match="sheet of labels"):
        rarefit.train(tmp_path)


@pytest.mark.parametrize("size", [0, 140, 400])
def test_a_truncated_scan_is_reported_and_not_skipped(tmp_path, backbone, size):
    for name in "ab":
        write_dicom(tmp_path / f"export/{name}.dcm", NOISE[0])
    os.truncate(tmp_path / "export/b.dcm", size)
    with pytest.raises(RarefitError, match=r"b\.dcm is"):
        join(tmp_path / "export", backbone=backbone)


def test_header_facts_and_thumbnails_come_with_the_vectors_and_name_nobody(tmp_path, backbone):
    tags = {"PatientID": "MRN-4711", "AccessionNumber": "ACC-0815", "Modality": "CT", "ViewPosition": "PA"}
    place = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "ImagePositionPatient": [5, 6, -70]}
    write_dicom(tmp_path / "export/a.dcm", NOISE[:3], **tags, **place)
    write_picture(tmp_path / "export/b.png")
    for _ in "embedded", "cached":
        joined = join(tmp_path / "export", ["gone", "a", "b"], backbone=backbone, skip_bad_images=True)
        volume = joined.facts.loc[1, ["patient", "accession", "modality", "view", "frames", "position"]]
        assert volume.tolist() == [pseudonym("MRN-4711"), pseudonym("ACC-0815"), "CT", "PA", 3, -70]
        assert joined.facts["patient"].isna().tolist() == [True, False, True]
        assert joined.facts["path"][2] == tmp_path / "export/b.png"
        small = np.asarray(Image.open(tmp_path / "export/b.png").resize((48, 48)))
        assert np.corrcoef(joined.thumbnails[2].ravel(), small.ravel())[0, 1] > 0.8
    rarefit.embed(tmp_path / "export", tmp_path / "v.parquet", backbone=backbone)
    for path in tmp_path / "v.parquet", *(tmp_path / "cache").iterdir():
        assert b"MRN-4711" not in path.read_bytes() and b"ACC-0815" not in path.read_bytes()


def test_doubtful_pixels_are_warned_of_even_from_the_cache(tmp_path, backbone):
    write_dicom(tmp_path / "export/fine.dcm", NOISE[0])
    write_dicom(tmp_path / "export/dark.dcm", NOISE[1], WindowCenter=50000, WindowWidth=100000)
    write_dicom(tmp_path / "export/missed.dcm", NOISE[2], WindowCenter=-900, WindowWidth=100)
    for _ in "embedded", "cached":
        notes = {note.check: note.message for note in join(tmp_path / "export", backbone=backbone).notes}
        assert notes.keys() == {"blank", "window_missed"}
        assert notes["blank"].endswith("See dark.dcm.") and notes["window_missed"].endswith("See missed.dcm.")


def test_a_lesion_in_a_volume_is_learned_and_its_slice_is_named(tmp_path):
    def write_volume(path, seed, lesion):
        rng = np.random.default_rng(seed)
        volume = rng.normal(40, 15, (48, 48, 5)).astype(np.float32)
        if lesion is not None:
            volume[*(slice(start, start + 10) for start in rng.integers(5, 33, 2)), lesion] += 120
        path.parent.mkdir(exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(volume, np.diag([1, 1, -5, 1])), path)
        return path

    for k in range(16):
        write_volume(tmp_path / f"scans/case{k}.nii.gz", k, k % 5 if k % 2 else None)
    sheet = pd.DataFrame({"scan": [f"case{k}" for k in range(16)], "lesion": np.arange(16) % 2})
    run = rarefit.train(sheet, labels="lesion", images=tmp_path / "scans", window="abdomen", layers="2,4")
    assert run.metrics.query("metric == 'auroc'")["value"].iloc[0] > 0.95
    model, new = rarefit.load(run.save(tmp_path / "run")), write_volume(tmp_path / "new/x.nii", 99, 3)
    assert (model.embedding.recipe.window, model.embedding.recipe.layers) == ((40, 400), (2, 4))
    maps = model.explain(new)
    assert maps.logits["top_slice"].item() == 3
    assert maps.slices["contribution"].sum() == pytest.approx(maps.logits["patches"].item())
    assert maps.logits["risk"].item() == pytest.approx(model.predict(new)["lesion_risk"].item(), abs=1e-4)
    assert "5 slices used" in (maps.save(tmp_path / "maps") / "report.html").read_text(encoding="utf-8")


def test_a_format_1_model_gives_its_stored_risks_from_images():
    risks, notes = rarefit.predict(FORMAT_1 / "images.json", FORMAT_1 / "images")
    expected = pd.read_csv(FORMAT_1 / "images.expected.csv")
    # bfloat16 rounds differently from one processor to another.
    np.testing.assert_allclose(risks.filter(like="_risk"), expected.filter(like="_risk"), atol=0.01)
    assert notes == []


def test_a_format_1_model_names_its_layers_and_warns_of_changed_pixels(tmp_path):
    write_dicom(tmp_path / "new/invented_000.dcm", NOISE[0] // 4)
    saved = json.loads((FORMAT_1 / "images.json").read_text())
    rarefit.embed(tmp_path / "new", middle := tmp_path / "middle.parquet")
    rarefit.embed(tmp_path / "new", last := tmp_path / "last.parquet", layers="last")
    made = open_source(Options(embeddings=last)).file.provenance.recipe
    saved["embedding"]["recipe"]["precision"] = made.precision  # As if it was trained on this machine.
    (model := tmp_path / "model.json").write_text(json.dumps(saved))

    sheet = pd.DataFrame({"Image Index": ["invented_000"]})
    with pytest.raises(RarefitError, match="--layers last "):
        rarefit.predict(model, sheet, embeddings=middle)
    from_file, file_notes = rarefit.predict(model, sheet, embeddings=last)
    from_images, image_notes = rarefit.predict(model, sheet, images=tmp_path / "new")
    pd.testing.assert_frame_equal(from_file, from_images)
    for notes in file_notes, image_notes, rarefit.load(model).explain(tmp_path / "new").notes:
        assert [note.check for note in notes if note.severity == "warning"] == ["revised_pixels"]
