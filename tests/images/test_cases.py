"""One case from several images, and the review page."""

import numpy as np
import pandas as pd
import pytest

import rarefit
from rarefit import RarefitError
from rarefit.images import folder_sheet, name_cases, open_source
from rarefit.losses import sigmoid
from rarefit.options import Options

STUDY, SLICE = np.divmod(np.arange(96), 4)


@pytest.fixture
def studies(tmp_path, film):
    """24 studies of four slices, two to a patient. In every other study, slice 2 has a spot."""
    names = [f"{study}/{k}.png" for study, k in zip(STUDY, SLICE, strict=True)]
    for k, name in enumerate(names):
        film(tmp_path / "images" / name, k, tone=60, spot=STUDY[k] % 2 and SLICE[k] == 2)
    return pd.DataFrame({"file": names, "study": STUDY, "patient": STUDY // 2, "y": STUDY % 2})


@pytest.fixture
def train(tmp_path, backbone):
    options = {"images": tmp_path / "images", "backbone": backbone, "repeats": 1}
    return lambda sheet, labels="y", **more: rarefit.train(sheet, labels, **options | more)


@pytest.mark.filterwarnings("ignore:.*unfamiliar")
@pytest.mark.parametrize("by_folder", [False, True])
def test_a_case_is_one_row_everywhere_and_its_slice_is_named(tmp_path, studies, train, by_folder):
    sheet, folder = (
        studies.drop(columns="file").drop_duplicates() if by_folder else studies,
        tmp_path / "images",
    )
    run = train(sheet, per=None if by_folder else "study")
    assert run.predictions["study"].tolist() == list(range(24))
    assert (run.predictions.groupby("patient")["fold"].nunique() == 1).all()
    assert run.metrics.query("metric == 'auroc'")["value"].item() > 0.9

    model = rarefit.load(run.save(tmp_path / "run"))
    risks = model.predict(sheet, images=folder).set_index("study")["y_risk"]
    evaluated = rarefit.evaluate(sheet, model=run.model, images=folder).predictions
    np.testing.assert_allclose(evaluated["y_risk"], risks)
    np.testing.assert_allclose(
        model.predict(folder).set_index("case")["y_risk"][risks.index.astype(str)], risks
    )
    assert len(model.predict(folder, per="none")) == 96

    explained = model.explain(sheet, images=folder)
    assert explained.contributions["top_image"][1::2].str.endswith("/2.png").all()
    parts = explained.images.groupby("study")["contribution"].sum()
    np.testing.assert_allclose(parts, explained.contributions["(embedding)_contribution"], atol=1e-4)
    maps = model.explain(folder / "3" if by_folder else folder, out=tmp_path / "maps").logits
    own = maps[maps["image"].str.contains(r"[/\\]3\b")].iloc[0]
    assert own["top_slice"].endswith("2.png") and sigmoid(own["logit"]) == pytest.approx(risks[3], abs=1e-3)


@pytest.mark.parametrize(
    "suffix, columns, per, written",
    [
        (".dcm", ["exam"], None, "accession"),
        (".dcm", ["file", "exam"], "exam", "accession"),
        (".dcm", ["folder"], None, "case"),
        (".png", ["file", "exam"], "exam", "case"),
        (".png", ["folder"], None, "case"),
    ],
)
def test_a_nested_export_is_pooled_as_in_training(tmp_path, film, train, suffix, columns, per, written):
    sheet = pd.DataFrame({"exam": [f"00{5000 + k}" for k in STUDY], "y": STUDY % 2})
    sheet["folder"] = [f"DICOM/PA{k // 2:02}/ST{k % 2}" for k in STUDY]
    sheet["file"] = sheet["folder"] + [f"/SE{k}/IM0{suffix}" for k in SLICE]
    for k, row in sheet.iterrows():
        film(tmp_path / "images" / row["file"], k, AccessionNumber=row["exam"], PatientID=f"P{k // 8}")
    run = train(sheet[[*columns, "y"]].drop_duplicates(), per=per)
    risks = rarefit.predict(run.model, tmp_path / "images")[0]
    assert risks[written].tolist() == sheet["exam" if written == "accession" else "folder"][::4].tolist()
    assert len(rarefit.predict(run.model, tmp_path / "images/DICOM/PA03")[0]) == 2


def test_without_a_rule_a_case_is_neither_a_whole_export_nor_several_patients(tmp_path, film):
    for k in range(4):
        film(tmp_path / f"pictures/all/patient{k // 2}/study{k % 2}/a.png", k)
        film(tmp_path / f"dicom/{k}.dcm", k, PatientID=f"P{k // 2}", StudyInstanceUID=f"1.{k // 2}")
    for name, rule, count in ("pictures", "lesion", 2), ("pictures", "study", 4), ("dicom", "folder", 2):
        cases, _ = name_cases(tmp_path / name, folder_sheet(tmp_path / name)["image"], rule)
        assert cases["case"].nunique() == count


def test_images_that_cannot_be_pooled_as_in_training_draw_a_warning(folder, train):
    sheet = pd.DataFrame({"file": [f"{k:02}.png" for k in range(40)], "lesion": np.arange(40) // 2})
    model = train(sheet.assign(y=sheet["lesion"] % 2), per="lesion").model
    assert "not_pooled" in [note.check for note in rarefit.predict(model, folder)[1]]


def test_a_missing_case_is_not_a_slice_of_that_number(tmp_path):
    ids = ["1/1.png", "1/3.png", "2/1.png", "2/2.png", "5/1.png", "4.nii.gz"]
    pd.DataFrame({"id": ids, "embedding": [[1.0]] * 6}).to_parquet(tmp_path / "v.parquet")
    source = open_source(Options(embeddings=tmp_path / "v.parquet", skip_bad_images=True))
    ids = pd.Series(["1", "2", "3", "4", "5"])
    assert source.join(ids, "sheet").counts.tolist() == [2, 2, 0, 1, 1]


def test_a_slice_that_unrelated_series_share_does_not_make_them_copies(tmp_path, film, train):
    for k in range(200):  # Slice 0 is the same in four cases, and the last case repeats the one before it.
        case, number = divmod(k, 10)
        seed = 0 if case < 4 and number == 0 else k - 10 if case == 19 else k
        film(tmp_path / f"images/scan{case}/{number}.png", seed)
    run = train(pd.DataFrame({"scan": [f"scan{k}" for k in range(20)], "y": np.arange(20) // 2 % 2}))
    assert set(run.copies["image"].str.split("/").str[0]) == {"scan18"}
    assert run.predictions["fold"][18] == run.predictions["fold"][19]


def test_labels_that_disagree_need_a_rule(studies, train):
    studies["y"] *= SLICE == 2
    with pytest.raises(RarefitError, match="--uncertain positive"):
        train(studies, per="study")
    assert train(studies, per="study", uncertain="positive").labels["positives"].item() == 12
    studies["found"] = np.where(studies["y"], "Mass|Spot", np.where(STUDY % 3 + SLICE, "No Finding", "Tube"))
    counts = train(studies, "found", per="study").labels.set_index("label")["positives"]
    assert counts.to_dict() == {"Mass": 12, "Spot": 12, "Tube": 8}


@pytest.mark.parametrize(
    "column, options", [("patient", {}), ("age", {"features": "age"}), ("part", {"split": "part"})]
)
def test_a_case_has_one_patient_feature_and_split(studies, train, column, options):
    with pytest.raises(RarefitError, match=f"row 1, column 'study'.*differ in '{column}'"):
        train(studies.assign(**{column: SLICE + 4 * (STUDY // 2)}), per="study", **options)


def test_per_needs_images_and_its_column(tmp_path, studies, train):
    with pytest.raises(RarefitError, match="--per pools images"):
        rarefit.train(studies, "y", per="study")
    model = train(studies, per="study").model
    with pytest.raises(RarefitError, match="--per none"):
        model.predict(studies[["file"]], images=tmp_path / "images")
    assert len(model.predict(studies, images=tmp_path / "images", per="patient")) == 12


def test_a_study_in_the_test_set_leaves_training(studies, train):
    sheet = studies.drop(columns="patient")
    rows = train(sheet[:78], per="study", test=sheet[78:]).predictions
    assert rows["split"][18:21].tolist() == ["cv", "excluded", "test"]


def test_a_long_series_is_pooled_from_evenly_spaced_slices(tmp_path):
    ids = [f"scan/{k}.png" for k in np.random.default_rng(0).permutation(640)]
    numbers = [[float(name[5:-4])] for name in ids]
    pd.DataFrame({"id": ids, "embedding": numbers}).to_parquet(tmp_path / "v.parquet")
    joined = open_source(Options(embeddings=tmp_path / "v.parquet")).join(pd.Series(["scan/"]), "sheet")
    assert np.diff(np.sort(joined.vectors[:, 0])).tolist() == [10] * 63


def test_the_review_page_holds_pictures_and_the_run_folder_none(tmp_path, studies, train):
    (tmp_path / "images/<b>.png").write_bytes((tmp_path / "images/0/0.png").read_bytes())
    studies.loc[95, "file"] = "<b>.png"
    run = train(studies, review=(page := tmp_path / "review.html"), out=tmp_path / "run")
    text = page.read_text(encoding="utf-8")
    assert text.count("<img ") == 12 + 6 + 2 + 12 and "holds patients’ images" in text
    assert "&lt;b&gt;.png" in text and "<b>.png" not in text
    assert not any(b"data:image" in path.read_bytes() for path in (tmp_path / "run").rglob("*.*"))

    options = {"model": run.model, "images": tmp_path / "images"}
    for path, cause in (
        (page, "exists"),
        (tmp_path / "run/a.html", "run folder"),
        (tmp_path / "a.csv", "html"),
    ):
        with pytest.raises(RarefitError, match=cause):
            rarefit.evaluate(studies, review=path, **options)
    with pytest.raises(RarefitError, match="run folder"):
        rarefit.evaluate(studies, review=tmp_path / "new/a.html", out=tmp_path / "new", **options)
    rarefit.evaluate(studies[:40], review=page, force=True, **options)
    assert "40 images" in page.read_text(encoding="utf-8")
