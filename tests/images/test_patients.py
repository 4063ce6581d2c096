"""Patients from DICOM headers and from paths, the index of a folder, and shortcuts."""

import numpy as np
import pandas as pd
import pytest

import rarefit
from rarefit.images.folders import patients_in_paths

PATIENT, VIEW = np.divmod(np.arange(90), 3)
COIN = np.random.default_rng(0).integers(2, size=30)[PATIENT]


def paths(pattern):
    rows = enumerate(zip(PATIENT, VIEW, COIN, strict=True))
    return pd.Series(
        [pattern.format(k=k, p=p, v=v, y=y, c=["well", "ill"][y], s=k % 6, t=k % 18) for k, (p, v, y) in rows]
    )


@pytest.mark.parametrize(
    "pattern",
    [
        "{c}/X{p}/{v}.png",
        "{c}/person{p}_view{v}.png",
        "{p:08}_{v:03}.png",
        "{c}/IM-{p:04}-{v:04}.jpeg",
        "batch{s}/{c}-{p}-{v}.nii.gz",
        "hospital_{y}\\{p}\\study1\\view{v}_frontal.jpg",
        "{p}/slice_{v}_x.png",
    ],
)
def test_a_subfolder_or_stem_is_the_patient(pattern):
    assert pd.factorize(patients_in_paths(paths(pattern), COIN, 2))[0].tolist() == PATIENT.tolist()


@pytest.mark.parametrize(
    "pattern",
    ["{c}_{k:03}.png", "IM-{k:04}.png", "IM-0001-{k:04}", "lyon{s}/{k}", "lyon{s}_{k}", "site{t}_{k}.png",
     "{c}/{s}/{k}.png", "s{v}/{c}/{p}_{c}.png", "IMG_202103{t:02}_{k}.jpg", "1.2.840.{p}.{k}.dcm", "{k}"],
)  # fmt: skip
def test_a_class_site_date_or_counter_is_no_patient(pattern):
    assert patients_in_paths(paths(pattern), COIN, 2).isna().all()


def test_many_classes_are_no_patients_and_namings_can_mix():
    assert patients_in_paths(paths("breed{p}/{v}.png"), PATIENT, 30).isna().all()
    mixed = paths("person{p}_virus_{k}.jpeg").where(PATIENT > 9, paths("NORMAL2-IM-{p}-{v}.jpeg"))
    assert pd.factorize(patients_in_paths(mixed, COIN, 2))[0].tolist() == PATIENT.tolist()


@pytest.fixture
def export(tmp_path, film):
    """Each patient has a tone of their own, and a coin for a label."""

    def write(pattern="{k}.dcm", patient="MRN-{p}"):
        for k, (name, own) in enumerate(zip(paths(pattern), paths(patient), strict=True)):
            tags = {"PatientID": own, "AccessionNumber": f"ACC-{k}", "ViewPosition": "LLD", "Modality": "DX"}
            film(tmp_path / "images" / name, k, 60 + 4 * PATIENT[k], **tags)
        return pd.DataFrame({"file": paths(pattern), "y": COIN})

    return write


@pytest.mark.parametrize("through_file", [False, True])
@pytest.mark.parametrize("pattern", ["{k}.dcm", "X{p}/{k}.png", "person{p}_view{v}.png"])
def test_patients_stay_in_one_fold_and_out_of_training(tmp_path, backbone, export, pattern, through_file):
    sheet, source = export(pattern), {"images": tmp_path / "images", "backbone": backbone}
    if through_file:
        rarefit.embed(tmp_path / "images", tmp_path / "v.parquet", backbone=backbone)
        assert b"MRN" not in (tmp_path / "v.parquet").read_bytes()
        source = {"embeddings": tmp_path / "v.parquet"}
    run = rarefit.train(sheet[:82], "y", test=sheet[82:], repeats=1, out=tmp_path / "run", **source)
    rows = run.predictions
    assert rows["split"][80:83].tolist() == ["cv", "excluded", "test"]
    assert (rows["fold"][:81].groupby(PATIENT[:81]).nunique() == 1).all() and rows["fold"].nunique() == 5
    assert run.labels["patients"].item() == 27
    written = b"".join(path.read_bytes() for path in (tmp_path / "run").rglob("*.*"))
    assert b"MRN-" not in written and b"ACC-" not in written and b"LLD" not in written
    source.pop("backbone", None)
    assert rarefit.evaluate(sheet, model=run.model, **source).labels["patients"].item() == 30


def test_a_saved_model_is_not_measured_on_new_films_of_its_own_patients(tmp_path, backbone, export):
    sheet, images = export(), tmp_path / "images"
    rarefit.train(sheet[:61], "y", images=images, backbone=backbone, repeats=1, out=tmp_path / "run")
    rows = rarefit.evaluate(sheet[61:], model=tmp_path / "run", images=images).predictions
    assert rows["split"].tolist() == ["excluded"] * 2 + ["test"] * 27


def test_an_update_finds_patients_in_headers_and_remembers_the_first_ones(tmp_path, backbone, export, film):
    sheet, images, said = export().assign(patient=paths("code{p}"), y=PATIENT % 2), tmp_path / "images", []
    for k, patient in enumerate(PATIENT):
        film(images / f"{k}.dcm", k, spot=patient % 2, PatientID=f"MRN-{patient}")
    rarefit.train(sheet[:40], "y", images=images, backbone=backbone, repeats=1, out=tmp_path / "run")
    sheet = sheet.drop(columns="patient")  # The new sheet does not share the first one's codes.
    run = rarefit.update(tmp_path / "run", sheet[40:80], images=images, out=tmp_path / "new", say=said.append)
    assert run.predictions["split"].tolist() == ["excluded"] * 2 + ["cv"] * 38
    assert "Patients: 14, from the DICOM headers" in said and "unfamiliar" in run.predictions
    assert "'40.dcm', '41.dcm'" in run.checks.set_index("check")["message"]["shared_patients"]
    rows = rarefit.evaluate(sheet, model=tmp_path / "new", images=images).predictions
    assert rows["split"].tolist() == ["excluded"] * 81 + ["test"] * 9


def test_a_studys_label_on_each_film_points_to_per(tmp_path, backbone, film):
    for k, patient in enumerate(PATIENT):
        film(tmp_path / f"images/{k}.dcm", k, StudyInstanceUID=f"1.{patient}")
    for labels, is_noted in (COIN, True), (VIEW % 2, False):
        sheet = pd.DataFrame({"file": paths("{k}.dcm"), "y": labels})
        run = rarefit.train(sheet, "y", images=tmp_path / "images", backbone=backbone, repeats=1)
        assert ("repeated_labels" in run.checks["check"].tolist()) == is_noted


def test_the_sheets_patients_and_the_headers_are_joined(tmp_path, backbone, export):
    sheet = export().assign(patient=np.where(PATIENT < 2, "renamed", paths("P{k}")))
    options = {"images": tmp_path / "images", "backbone": backbone, "repeats": 1}
    assert rarefit.train(sheet, "y", **options).labels["patients"].item() == 29
    assert rarefit.train(sheet, "y", group="none", **options).labels["patients"].item() == 90


def test_a_placeholder_id_does_not_collapse_the_folds(tmp_path, backbone, export):
    run = rarefit.train(export(patient="ANON"), "y", images=tmp_path / "images", backbone=backbone, repeats=1)
    assert run.predictions["fold"].value_counts().min() > 15
    assert run.checks.set_index("check")["severity"]["placeholder"] == "warning"


def test_the_index_is_a_sheet_to_train_on(tmp_path, backbone, export, film):
    export()
    table = rarefit.index(tmp_path / "images", tmp_path / "index.csv")
    assert list(table) == ["path", "patient", "study", "series", "accession", "modality", "view", "frames"]
    assert table.iloc[1].dropna().tolist() == ["1.dcm", "MRN-0", "ACC-1", "DX", "LLD", 1]
    sheet = pd.read_csv(tmp_path / "index.csv").assign(y=np.arange(90) % 2)
    for columns in list(sheet), ["accession", "y"]:
        run = rarefit.train(sheet[columns], "y", images=tmp_path / "images", backbone=backbone, repeats=1)
        assert run.labels[["rows", "patients"]].iloc[0].tolist() == [90, 30]


@pytest.mark.parametrize("has_signal", [False, True])
def test_a_view_that_carries_the_model_is_a_shortcut(tmp_path, has_signal):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=400)
    view = np.where(rng.random(400) < 0.85, y, 1 - y)
    vectors = rng.normal(size=(400, 8)) + np.outer(y if has_signal else view, np.full(8, 1.5))
    pd.DataFrame({"id": range(400), "embedding": list(vectors)}).to_parquet(tmp_path / "v.parquet")
    sheet = pd.DataFrame({"id": range(400), "y": y, "View Position": np.array(["PA", "AP"])[view]})
    run = rarefit.train(sheet, "y", embeddings=tmp_path / "v.parquet", repeats=1)
    again = rarefit.evaluate(sheet, model=run.model, embeddings=tmp_path / "v.parquet")
    for checks in run.checks, again.checks:
        assert checks.query("check == 'shortcut'")["message"].str.contains("View").sum() == (not has_signal)


def test_the_nih_sheet_names_its_patients_in_its_paths_and_has_no_follow_up_time(shared):
    sheet = pd.read_csv(shared / "data/nih/images.csv")
    found = patients_in_paths(sheet["Image Index"])
    assert pd.factorize(found)[0].tolist() == pd.factorize(sheet["Patient ID"])[0].tolist()
    assert "follow_up" not in rarefit.audit(sheet, "Finding Labels").checks["check"].tolist()
