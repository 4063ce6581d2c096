import re
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import typer

import rarefit
from rarefit.cli import commands, main
from rarefit.options import DECLARED

PROGRAM = [sys.executable, "-m", "rarefit"]


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds sheet.csv."""
    rng = np.random.default_rng(0)
    a = rng.normal(size=200)
    sheet = pd.DataFrame({"patient_id": np.arange(200) // 2, "a": a, "b": rng.normal(size=200)})
    sheet.assign(y=(2 * a + rng.logistic(size=200) > 2).astype(int)).to_csv(
        tmp_path / "sheet.csv", index=False
    )
    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        monkeypatch.setattr(sys, "argv", ["rarefit", *line.split(), *more])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err)

    handlers = {stop: signal.getsignal(stop) for stop in (signal.SIGTERM, signal.SIGHUP)}
    yield run
    for stop, handler in handlers.items():
        signal.signal(stop, handler)


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_help_loads_no_numerical_library():
    shown = subprocess.run(
        [sys.executable, "-X", "importtime", *PROGRAM[1:], "--help"], capture_output=True, text=True
    )
    assert "train" in shown.stdout
    assert not re.search(r"\| +(numpy|pandas|scipy|pydantic)$", shown.stderr, re.MULTILINE)


@pytest.mark.parametrize("command", sorted({name for one in DECLARED.values() for name in one.commands}))
def test_the_command_line_has_every_option_of_python(command):
    parameters = typer.main.get_command(commands.app).commands[command].params
    typed = {parameter.name for parameter in parameters if parameter.opts[0].startswith("--")}
    assert typed == {name for name, one in DECLARED.items() if command in one.commands}


def test_audit_takes_the_class_order_that_it_advises(cli):
    pd.DataFrame({"x": range(30), "y": ["mild", "severe", "moderate"] * 10}).to_csv("grades.csv", index=False)
    assert cli("audit grades.csv --labels y --class-order mild,moderate,severe --out audit").status == 0
    assert pd.read_csv("audit/labels.csv")["label"].tolist() == ["mild", "moderate", "severe"]


def test_train_says_how_it_read_then_progress_then_results(cli, tmp_path):
    result = cli("train sheet.csv --labels y --threshold 0.25")
    (run,) = (tmp_path / "runs").iterdir()
    auroc = pd.read_csv(run / "metrics.csv").set_index("metric")["value"]["auroc"]
    order = ["200 rows", "'patient_id'", "Fitting", f"{auroc:.3f}", "0.25", "report.html"]
    assert result.status == 0
    assert re.search(".*".join(map(re.escape, order)), result.out, re.DOTALL)


def test_the_terminal_is_brief_and_gives_the_calibration_slope(cli):
    pd.read_csv("sheet.csv").eval("y = 1 * (a + b > 0)").drop(columns="b").to_csv("even.csv", index=False)
    shown = cli("train even.csv --labels y --out run").out
    slope = pd.read_csv("run/metrics.csv").set_index("metric")["value"]["calibration_slope"]
    assert shown.count("Fitting") == 1 and "effects.csv" not in shown
    assert re.search(rf"O/E +Slope .*\n.*\ny .* {slope:.3f} ", shown)


def test_another_process_writes_the_same_files_as_python_and_needs_no_scikit_learn(cli, tmp_path):
    arguments = ["-X", "importtime", "-m", "rarefit", "train", "sheet.csv", "--labels", "y", "--out", "typed"]
    imported = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True).stderr
    assert not re.search(r"\| +(sklearn|torch|scipy\.stats|matplotlib)$", imported, re.MULTILINE)
    rarefit.train("sheet.csv", labels="y", out="called")
    assert files(tmp_path / "typed") == files(tmp_path / "called")


def test_a_saved_model_predicts_is_evaluated_and_explains(cli, tmp_path):
    rarefit.train("sheet.csv", labels="y", out="run")
    assert "assume a prevalence of 1.00%" in cli("predict run sheet.csv --prevalence 0.01 --out rare.csv").out
    assert cli("predict run/model.json sheet.csv --out risks.csv").status == 0
    assert "trained run" in cli("evaluate sheet.csv --model run --out judged").err
    pd.read_csv("sheet.csv").eval("patient_id = patient_id + 100").to_csv("others.csv", index=False)
    assert cli("evaluate others.csv --model run --out judged").status == 0
    assert cli("explain run sheet.csv --out why").status == 0
    risks = pd.read_csv("risks.csv")
    assert [*risks, "y_observed"] == list(pd.read_csv("run/predictions.csv"))
    np.testing.assert_allclose(pd.read_csv("judged/predictions.csv")["y_risk"], risks["y_risk"])
    np.testing.assert_allclose(pd.read_csv("why/contributions.csv")["risk"], risks["y_risk"])
    assert (pd.read_csv("rare.csv")["y_risk"] < risks["y_risk"]).all()

    sheet = (tmp_path / "sheet.csv").read_bytes()
    assert cli("predict run sheet.csv --out sheet.csv --force").status == 2
    assert (tmp_path / "sheet.csv").read_bytes() == sheet


def test_a_model_trained_without_a_header_reads_new_rows_that_way(cli):
    pd.read_csv("sheet.csv")[["a", "y"]].to_csv("bare.csv", header=False, index=False)
    rarefit.train("bare.csv", labels="column_2", no_header=True, out="run")
    assert "200 rows" in cli("predict run bare.csv --out risks.csv").out


def test_odds_ratios_are_shown_only_where_they_have_intervals(cli):
    shown = cli("train sheet.csv --labels y --penalty none --out run").out
    line = next(line for line in shown.splitlines() if line.startswith("y: a "))
    saved = pd.read_csv("run/effects.csv").set_index("term").loc["a", ["odds_ratio", "low", "high"]]
    assert [float(number) for number in line.split()[2:]] == pytest.approx(saved.tolist(), rel=1e-3)
    assert "Odds ratios (" not in cli("train sheet.csv --labels y --out ridge").out


def test_demo_and_audit(cli):
    before, _, after = cli("demo --out demo").out.partition("Cross-validated results")
    assert "diagnosis" in before and "AUROC" in after and "Warning" not in after
    assert pd.read_csv("demo/metrics.csv").set_index("metric")["value"]["auroc"] > 0.98
    assert re.search(r"\ny +200 +\d+ +100 ", cli("audit sheet.csv --out audit").out)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train absent.csv --labels y", "absent.csv does not exist"),
        ("train sheet.csv --labels yy", "no column 'yy'"),
        ("train sheet.csv --labels y --weights heavy", "'balanced'"),
        ("train sheet.csv --labels y --out sheet.csv", "is a file"),
        ("train sheet.csv --labels y --out sheet.csv/run", "is a file"),
        ("train sheet.csv --labels y --out . --force", "working folder"),
        ("predict sheet.csv sheet.csv --out risks.csv", "sheet.csv is not a model"),
        ("predict run sheet.csv --out risks.xlsx", "writes a .csv file"),
        ("embed . --out vectors.csv", "writes a .parquet file"),
        ("evaluate sheet.csv --labels y", "--scores"),
    ],
)
def test_bad_input_gives_status_2_one_message_and_no_output(cli, tmp_path, line, message):
    result = cli(line)
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert message in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["sheet.csv"]


def test_names_from_a_sheet_stay_text_in_the_terminal(cli):
    name = "[/red]:smile:\x1b[2J"
    pd.read_csv("sheet.csv").rename(columns={"y": name}).to_csv("odd.csv", index=False)
    for result in (cli("audit odd.csv --out audit"), cli("train odd.csv --labels absent")):
        assert "[/red]:smile:" in result.out + result.err
        assert "\x1b" not in result.out + result.err


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_the_earlier_one_whole(cli, tmp_path, stop):
    rarefit.train("sheet.csv", labels="y", out="run")
    earlier = files(tmp_path / "run")
    line = [*PROGRAM, *["train", "sheet.csv", "--labels", "y", "--seed", "1", "--out", "run", "--force"]]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        next(said for said in process.stdout if said.startswith("Writing"))
        process.send_signal(stop)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode != 0
    assert files(tmp_path / "run") == earlier


def test_a_closed_terminal_leaves_no_partial_folder(cli, tmp_path):
    script = (
        "import os, signal, rarefit.cli, rarefit.commands.run as run;"
        "signal.signal(signal.SIGHUP, signal.SIG_DFL);"
        "run.write_csv = lambda *_: os.kill(os.getpid(), signal.SIGHUP); rarefit.cli.main()"
    )
    stopped = subprocess.run([sys.executable, "-c", script, "audit", "sheet.csv", "--out", "run"])
    assert stopped.returncode == 128 + signal.SIGHUP
    assert [path.name for path in tmp_path.iterdir()] == ["sheet.csv"]


def test_running_out_of_memory_is_not_blamed_on_the_file(cli, monkeypatch):
    def exhausted(*_, **__):
        raise pa.ArrowMemoryError("malloc of size 64 failed")

    monkeypatch.setattr("pyarrow.csv.read_csv", exhausted)
    result = cli("train sheet.csv --labels y")
    assert (result.status, "out of memory" in result.err, "sheet.csv" in result.err) == (2, True, False)


def test_very_many_labels_do_not_flood_the_terminal(cli):
    rng = np.random.default_rng(0)
    labels = pd.DataFrame(rng.integers(2, size=(100, 60))).add_prefix("finding")
    labels.assign(a=rng.normal(size=100)).to_csv("many.csv", index=False)
    out = cli("train many.csv --labels finding* --repeats 1 --splines off --out run").out
    rows = re.findall(r"^(finding\d+|macro) +(?:\d+|-) +0\.\d+", out, re.MULTILINE)
    assert list(dict.fromkeys(rows)) == [*labels.columns[:50], "macro"]
    assert "metrics.csv has all 60" in out
