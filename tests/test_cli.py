"""The commands: their results, their exit status, and what they say about bad input."""

import io
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from cases import DATA, ROOT, dataset
from scipy import stats

import ppmix
from ppmix import progress
from ppmix.cli import main
from ppmix.data import sheets

FAITHFUL, SPRAYS, PENGUINS = (DATA / f"{name}.csv" for name in ("faithful", "insect_sprays", "penguins"))
EM = ["-k", 2, "--method", "em", "--seed", 0]
COUNTS = [SPRAYS, "--family", "poisson", "--seed", 0]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        returned = main(list(map(str, arguments)))
        out, run.err = capsys.readouterr()
        assert returned == status, run.err
        assert "\r" not in run.err
        if "--json" in arguments:
            return json.loads(out, parse_constant=pytest.fail)
        assert arguments[0] == "predict" or max(map(len, out.splitlines()), default=0) <= 80
        return out

    return run


def flowed(text):
    return " ".join(text.split())


def test_fit_reaches_the_published_optimum_and_writes_its_outputs(run, tmp_path):
    assert "log-likelihood -1130.264" in run("fit", FAITHFUL, *EM, "--out", "f.nc", "--report", "f.html")
    assert ppmix.load(tmp_path / "f.nc").objective == pytest.approx(-1130.26396, abs=1e-4)
    assert "-1130.264" in (tmp_path / "f.html").read_text()
    record = run("fit", *COUNTS, *EM, "--json")
    np.testing.assert_allclose(record["params"]["rates"], [[3.4848], [15.8062]], atol=1e-3)
    assert record["data"]["left_out"] == {"spray": "text"}


def test_fit_says_what_it_left_out(run):
    out = flowed(run("fit", PENGUINS, *EM, "--drop-incomplete"))
    assert "Dropped incomplete rows 5, 273." in out and "342 rows" in out
    assert "Left out 'species', 'island', 'sex' (text)" in out
    chosen = ["--columns", "body_mass_g, bill_depth_mm", "--drop-incomplete", "--json"]
    assert run("fit", PENGUINS, *EM, *chosen)["data"]["features"] == ["body_mass_g", "bill_depth_mm"]


def test_a_frequency_table_with_exposure_equals_its_rows(run):
    dataset("insect_sprays")["count"].value_counts().rename("n").reset_index().assign(days=2).to_csv("t.csv")
    options = ["--family", "poisson", *EM, "--weight", "n", "--exposure", "days", "--out", "f.nc"]
    record = run("fit", "t.csv", *options, "--json")
    assert record["objective"] == pytest.approx(-229.854506, abs=1e-5)
    np.testing.assert_allclose(record["params"]["rates"], [[3.4848 / 2], [15.8062 / 2]], atol=1e-3)
    predicted = pd.read_csv(io.StringIO(run("predict", "f.nc", "t.csv", "--exposure", "days")))
    assert predicted["log_density"] @ predicted["n"] == pytest.approx(-229.854506, abs=1e-5)
    run("predict", "f.nc", "t.csv", status=2)
    assert "--exposure" in run.err


def test_a_fit_that_did_not_converge_exits_with_1_and_its_json_has_no_nan(run):
    record = run("fit", *COUNTS, "-k", 2, "--draws", 4, "--chains", 1, "--json", status=1)
    assert not record["converged"] and record["summary"]["weights[0]"]["r_hat"] is None


@pytest.fixture
def two_rates(tmp_path):
    np.save(tmp_path / "counts.npy", np.random.default_rng(0).poisson(np.repeat([5, 40], 60)))
    return ["counts.npy", "--family", "poisson", "--seed", 0]


def test_three_ways_to_leave_k_open(run, two_rates):
    assert "No -k was given, so it was selected from 1-8. Recommended: k=2." in flowed(run("fit", *two_rates))
    assert run("fit", FAITHFUL, "--prune", "--seed", 0, "--json")["model"]["k"] == 2
    record = run("fit", *COUNTS, "--dirichlet-process", "--alpha", 0.5, "--method", "vb", "--json")
    assert (record["model"]["weights"], record["model"]["alpha"]) == ("dirichlet_process", 0.5)


def test_select_saves_the_recommended_fit(run, two_rates, tmp_path):
    record = run("select", *two_rates, "-k", "1-2,4", "--method", "em", "--out", "f.nc", "--json")
    assert [row["k"] for row in record["table"]] == [1, 2, 4]
    assert record["k"] == ppmix.load(tmp_path / "f.nc").model.k == 2
    assert "* k=2" in run("select", *two_rates, "-k", "1-3", "--no-evidence", "--report", "s.html")
    assert "Recommended: k=2" in (tmp_path / "s.html").read_text()


def test_compare_exits_with_0_only_on_agreement(run):
    options = [*COUNTS, "-k", 2, "--reference", "gibbs", "--method", "collapsed,vb", "--method", "em"]
    record = run("compare", *options, "--json")
    assert (record["verdicts"], list(record["fits"])) == (
        {"collapsed": "agrees"},
        ["collapsed", "vb", "em", "gibbs"],
    )
    assert "Inconclusive against gibbs" in run("compare", *options, "--draws", 20, status=1)


SAMPLER = """
import numpy as np, ppmix
print("a stray line")
model = ppmix.PoissonMixture(1, prior=ppmix.Gamma(3.0, 0.5))
def step(state, x, rng, shape=3.0):
    return state | {"rates": rng.gamma(shape + x.sum(), 1 / (0.5 + len(x)), 1)}
def slip(state, x, rng):
    return step(state, x, rng, shape=9.0)
if __name__ == "__main__":
    raise SystemExit("not to be run")
"""


def test_validate_exits_with_1_on_a_slip(run, tmp_path):
    (tmp_path / "mine.py").write_text(SAMPLER)
    options = ["--seed", 0, "--calls", 1000, "--json"]
    assert run("validate", "mine.py:step", "--model", "mine.py:model", *options)["passed"]
    assert run("validate", "mine.py:slip", *options, status=1)["suspects"][0] == "rates"


@pytest.mark.parametrize("large", [0, sheets.LARGE])
def test_predict_matches_columns_by_name_and_keeps_text_as_text(run, monkeypatch, large):
    monkeypatch.setattr(sheets, "LARGE", large)
    params = run("fit", FAITHFUL, *EM, "--out", "f.nc", "--no-rows", "--json")["params"]
    new = dataset("faithful").iloc[:4, ::-1]
    others = {"=x": ["=1+1", " @a", "-2+3", "\x1b[2Ja"], "label": -3.5, "code": "007", "n": 123456789012}
    new.assign(**others).to_csv("new.csv", index=False)
    assert run("predict", "f.nc", "new.csv", "--out", "p.csv") == ""
    written = pd.read_csv("p.csv", dtype=str)
    assert written.iloc[0, :5].to_dict() == {
        "row": "2", "'=x": "'=1+1", "input_label": "-3.5", "code": "007", "n": "123456789012"
    }  # fmt: skip
    assert written["'=x"].str.replace(" ", "").tolist() == ["'=1+1", "'@a", "'-2+3", "\\x1b[2Ja"]
    parts = zip(params["weights"], params["means"], params["covariances"], strict=True)
    joint = np.transpose([w * stats.multivariate_normal(m, c).pdf(new.iloc[:, ::-1]) for w, m, c in parts])
    expected = np.column_stack([joint.argmax(1), joint / joint.sum(1, keepdims=True), np.log(joint.sum(1))])
    np.testing.assert_allclose(written.iloc[:, 5:].astype(float), expected, atol=1e-12)


def test_columns_without_names_are_matched_by_position(run):
    x = dataset("faithful").to_numpy()
    np.save("x.npy", x)
    np.savetxt("x.txt", x)
    np.save("wide.npy", x[:, [0, 1, 1]])
    for source in (["x.npy", "--columns", "1,0"], [FAITHFUL], ["x.txt"], ["x.npy"]):
        run("fit", *source, *EM, "--out", "f.nc")
        for target in ("x.npy", "x.txt", *[FAITHFUL] * (len(source) == 1)):
            predicted = pd.read_csv(io.StringIO(run("predict", "f.nc", target)))
            assert predicted["log_density"].sum() == pytest.approx(-1130.26396, abs=1e-4)
    run("predict", "f.nc", "wide.npy", status=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "none.csv", *EM], "none.csv: No such file"),
        (["fit", PENGUINS, *EM], "rows 5, 273"),
        (["fit", "data.csv", *EM, "--family", "poisson"], "row 2, column 'eruptions' is 3.6, not a count"),
        (["fit", "data.csv", *EM, "--columns", "wait"], "no column 'wait'; it has 'eruptions', 'waiting'"),
        (["fit", "data.csv", *EM, "--draws", 9], "no option 'draws'"),
        (["fit", "data.csv", *EM, "--separator", ";;"], "--separator must be one mark"),
        (["fit", "data.csv", *EM, "--out", "link.csv"], "would overwrite an input"),
        (["fit", "data.csv", *EM, "--out", "a", "--report", "a"], "would overwrite --out"),
        (["fit", "none.csv", *EM, "--report", "no/a.html"], "folder that does not exist"),
        (["fit", "none.csv", *EM, "--out", "."], "is a folder"),
        (["fit", "data.csv", "-k", 0], "k must be at least 1"),
        (["fit", "data.csv", "-k", "two"], "'-k'"),
        (["fit", "data.csv", "--metod", "em"], "--method"),
        (["fit", *COUNTS, "-k", 2, "--covariance", "diag"], "for the Gaussian family"),
        (["compare", "data.csv"], "Missing option '-k'"),
        (["compare", "data.csv", "-k", 2, "--method", "gibs"], "got 'gibs'"),
        (["select", "data.csv", "-k", "1-99999999"], "-k takes numbers from 1 to 1,000"),
        (["predict", "data.csv", "data.csv"], "not a fit that ppmix saved"),
        (["predict", ROOT / "tests/saved/v1_em.nc", SPRAYS], "no column 'eruptions'"),
        (["validate", "broken.py:step"], "broken.py, line 2, stopped with ZeroDivisionError"),
        (["validate", "bare.py"], "does not define 'model'; it has step"),
        (["guess"], "No such command"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_bad_input_gets_one_line_and_status_2(run, tmp_path, arguments, message):
    (tmp_path / "data.csv").write_text(FAITHFUL.read_text())
    (tmp_path / "link.csv").symlink_to("data.csv")
    (tmp_path / "broken.py").write_text("\n1 / 0")
    (tmp_path / "bare.py").write_text("step = print")
    assert run(*arguments, status=2) == ""
    assert message in run.err and run.err.count("\n") == 1
    assert (tmp_path / "data.csv").read_text() == FAITHFUL.read_text()


def test_long_work_leaves_plain_lines_in_a_log(capsys, monkeypatch):
    monkeypatch.setattr(progress, "FIRST_LINE", 0.0)
    with progress.reporting(True), progress.bar("gibbs", 4000, "sweep") as advance:
        advance(1000)
    assert capsys.readouterr().err.startswith("gibbs: sweep 1,000 of 4,000, after ")


def test_em_from_a_pipe_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "ppmix", "fit", "-", *map(str, EM)]
    done = subprocess.run(command, input=FAITHFUL.read_text(), capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "-1130.264" in done.stdout and "numba" in imported
    assert not imported & {"pymc", "pytensor", "arviz", "arviz_stats", "matplotlib", "pandas", "xarray"}


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
def test_ctrl_c_exits_quietly():
    script = (
        "import signal, sys; from ppmix import cli, progress\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler); progress.FIRST_LINE = 0; sys.exit(cli.main())"
    )
    command = [sys.executable, "-c", script, "fit", *map(str, COUNTS), "-k", "2", "--tune", str(10**10)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stderr if "tuning" in line)
            process.send_signal(signal.SIGINT)
            out, err = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, out) == (130, "") and "Traceback" not in err


def test_a_code_far_down_a_large_file_keeps_its_zeros(tmp_path):
    x = np.random.default_rng(0).normal(size=20_000)
    frame = pd.DataFrame({"x": x, "site": ["12345"] * 19_999 + ["00123"]})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    ppmix.fit(ppmix.GaussianMixture(1), frame[["x"]], "em").save(tmp_path / "fit.nc")
    assert (
        main(
            [
                "predict",
                *(str(tmp_path / name) for name in ("fit.nc", "rows.csv")),
                "--out",
                str(tmp_path / "out.csv"),
            ]
        )
        == 0
    )
    assert pd.read_csv(tmp_path / "out.csv", dtype=str)["site"].tolist() == frame["site"].tolist()
