import pandas as pd
import pytest

from rarefit import RarefitError, audit

NIH_POSITIVES = [106, 20, 33, 16, 128, 13, 14, 2, 175, 45, 54, 21, 10, 38]


def test_audit_counts_rows_and_patients_apart(tmp_path):
    frame = pd.DataFrame(
        {
            "patient_id": [1, 1, 2, 3, 4],
            "age": [50, 51, None, 70, 62],
            "mass": [1, 1, 0, 0, None],
            "label": [1, 0, 1, 0, 0],
        }
    )
    audit(frame, out=tmp_path / "audit")
    labels = pd.read_csv(tmp_path / "audit/labels.csv").to_numpy().tolist()
    assert labels == [["mass", 4, 2, 3, 1, 0.5, 0.5, 0.5], ["label", 5, 2, 4, 2, 0.4, 0.6, 0.4]]
    assert pd.read_csv(tmp_path / "audit/together.csv").iloc[:, 1:].to_numpy().tolist() == [[2, 1], [1, 2]]
    assert pd.read_csv(tmp_path / "audit/missing.csv").to_numpy().tolist() == [["age", 1, 0.2]]
    assert "<svg" in (tmp_path / "audit/report.html").read_text()


def test_a_misspelt_option_gets_a_suggestion():
    with pytest.raises(RarefitError, match="Did you mean 'group'"):
        audit(pd.DataFrame({"y": [0, 1]}), groups="patient")


@pytest.mark.parametrize("labels", ["Atelectasis..Pneumothorax", None])
def test_nih_counts(shared, labels):
    counts = audit(shared / "data/nih/train-small.csv", labels).labels
    assert counts["positives"].tolist() == NIH_POSITIVES
    assert set(counts["patients"]) == {928}


def test_nih_leak(shared):
    def warnings(test):
        checks = audit(shared / "data/nih/train-small.csv", test=shared / "data/nih" / test).checks
        return [" ".join(message.split()[:3]) for message in checks.query("severity == 'warning'")["message"]]

    assert warnings("valid-small.csv") == ["197 shared patients", "198 shared images"]
    assert warnings("test.csv") == []


def test_an_audit_says_what_training_would_do_and_keeps_its_counts(clinic):
    said = []
    run = audit(clinic[:300], "died", test=clinic[290:], say=said.append)
    page = run.draw()["report.html"].partition("</header>")[0]
    assert run.labels["rows"].item() == 300 and "excluded" not in " ".join(said)
    assert "10 rows would leave the training set" in page and "left the" not in page
    clean = audit(clinic[:300], "died", test=clinic[300:]).draw()["report.html"].partition("</header>")[0]
    assert "No patient is shared" in clean and "would leave" not in clean
