"""Reports as a table for a spreadsheet or a paper."""

import csv
import shutil
import subprocess

import pytest
from support import EXTRACT, GOLD, JUDGES, SAMPLES, log, token, unavailable, write

import jsonl_analytics as ja

MODELS = [log(f"{model}.{challenge}") for model in ("2gram", "3gram") for challenge in ("we", "wc", "wr")]


def sheet(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def lines_of(path):
    return {line.split(" & ")[0]: line for line in path.read_text().splitlines() if " & " in line}


def compile_tex(path):
    if not shutil.which("pdflatex"):
        unavailable("pdflatex is not on PATH")
    words = ["pdflatex", "-no-shell-escape", "-interaction=nonstopmode", path.name]
    result = subprocess.run(words, cwd=path.parent, capture_output=True, text=True, check=False)
    assert result.returncode == 0 and "too large" not in result.stdout, result.stdout


def test_a_models_logs_share_a_row(cli, tmp_path):
    cli("report", *MODELS, log("5gram.ce"), "-o", tmp_path / "out.csv")
    rows = {row["run"]: row for row in sheet(tmp_path / "out.csv")}
    assert list(rows) == ["2gram", "3gram", "5gram.ce.jsonl.gz"]
    for challenge, metric in {"we": "entropy_low", "wc": "mrr", "wr": "reranking_accuracy"}.items():
        assert (
            float(rows["3gram"][metric])
            == ja.lmchallenge.metrics(ja.read(log(f"3gram.{challenge}")))[metric][0]
        )


def test_logs_that_cannot_be_matched_stay_apart(cli, tmp_path):
    for name in ("m.we.jsonl", "m_we.jsonl", "wet.jsonl"):
        write(tmp_path / name, [token()])
    write(tmp_path / "m.wc.jsonl", [token(completions=[["a"]])])
    cli("report", tmp_path, "-o", tmp_path / "out.csv")
    assert len(sheet(tmp_path / "out.csv")) == 4


def test_the_best_is_bold_among_runs_of_one_text(cli, tmp_path):
    cli("report", log("2gram.we"), log("3gram.we"), log("5gram.ce"), "-o", tmp_path / "out.tex")
    lines = lines_of(tmp_path / "out.tex")
    assert r"\textbf{$-$5.636}" in lines["3gram.we"] and r"\textbf{280.45}" in lines["3gram.we"]
    assert "textbf" not in lines["2gram.we"] + lines["5gram.ce"]


def test_judges_and_groups(cli, tmp_path):
    cli("score", GOLD, *JUDGES, "-o", tmp_path / "out.csv")
    scores = ja.lean.score(ja.read(GOLD), ja.read(*JUDGES))
    assert [(row["judge"], float(row["f1"])) for row in sheet(tmp_path / "out.csv")] == scores[
        "judge", "f1"
    ].rows()
    cli("report", *MODELS[:1], "--by", "user", "-o", tmp_path / "out.csv")
    assert len({row["user_id"] for row in sheet(tmp_path / "out.csv")}) == 3
    with pytest.raises(ja.UsageError, match="no table of runs"):
        ja.validate(ja.read(GOLD)).save(tmp_path / "out.csv")


def test_any_name_stays_text_and_the_tables_compile(cli, tmp_path):
    names = [
        "=1+1",
        r"\input{x} 50% $a_b^c~&#",
        '[1]*<|>--"`',
        "Łódź 中文 🙂",
        *(f"run {n}" for n in range(38)),
    ]
    rows = [{"model": name, "id": n, "a_%": at + n % 3} for at, name in enumerate(names) for n in range(4)]
    results = ja.read(rows, schema="infer")
    ja.report(results, by="model").save(tmp_path / "groups.tex")
    report = ja.custom.compare_report(results.where("a__ < 5"), on="id", runs="model==1+1", common=True)
    report.save(tmp_path / "board.tex")
    with pytest.warns(UserWarning, match="No rank|common part|only where"):
        report.save(tmp_path / "board.csv")
    assert "'=1+1" in [row["run"] for row in sheet(tmp_path / "board.csv")]
    assert r"\textbackslash{}input\{x\} 50\% \$a\_b" in (tmp_path / "board.tex").read_text()
    compile_tex(tmp_path / "board.tex")

    cli("report", *MODELS, EXTRACT, SAMPLES / "lean", "-o", tmp_path / "formats.tex")
    paper = r"\documentclass{article}\usepackage{booktabs}\begin{document}%s\end{document}"
    (tmp_path / "paper.tex").write_text(paper % r"\input{board}\input{groups}\input{formats}")
    compile_tex(tmp_path / "paper.tex")
