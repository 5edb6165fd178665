import json
import signal
import subprocess
import sys

import pytest
from support import COMMAND, GOLD, SAMPLES, log, token, write

import jsonl_analytics as ja

BAD = SAMPLES / "lmchallenge" / "bad-rows.we.jsonl"


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ("", 1),
        ("--max-rejected 5", 0),
        ("--max-rejected 4", 1),
        ("--max-rejected 2%", 0),
        ("--max-rejected 1.5%", 1),
        ("--max-rejected 5 --strict", 1),
        ("--max-rejected many", 2),
    ],
)
def test_validate_exit_codes(cli, options, code):
    assert cli("validate", BAD, *options.split()).code == code


def test_counts_are_exact_and_examples_capped(cli, tmp_path):
    path = write(tmp_path / "log", [token(), *[token(logp="x")] * 1500])
    found = cli("validate", path, "--json").json
    assert (found["datasets"][0]["issue_counts"], len(found["issues"])) == ({"wrong_type": 1500}, 1000)
    assert "and 1,480 more" in cli("validate", path).out
    report = cli("report", path)
    assert report.code == 0 and "1,500 rejected" in report.out


def test_outputs_never_replace_an_input(cli, tmp_path):
    path = write(tmp_path / "log.json", [token()])
    assert cli("validate", path, "--rejects", path).code == cli("report", path, "-o", path).code == 2
    assert json.loads(path.read_text()) == token()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["report", "absent.jsonl"], "absent.jsonl: no such file"),
        (["report", GOLD, "--by", "sauce"], "did you mean 'source'"),
        (["report", GOLD, "--select", "a"], "does not apply"),
        (["report", GOLD, "--format", "mistral"], "no record was accepted"),
        (["report", GOLD, "-o", "report.pdf"], ".html, .md, .json, .csv or .tex"),
        (["compare", GOLD, log("3gram.we")], "where lean is needed"),
    ],
)
def test_misuse_gives_one_line(cli, words, message):
    code, out, err = cli(*words)
    assert (code, out, err.count("\n")) == (2, "", 1) and message in err


def test_a_mixed_folder(cli):
    found = cli("report", SAMPLES, "--json", "--by", "user").json["datasets"]
    assert {dataset["format"] for dataset in found} == {
        "lmchallenge",
        "lean",
        "lean-verdicts",
        "mistral",
        "batch",
        "lm-eval",
    }
    with pytest.raises(ja.UsageError, match="format="):
        ja.read(SAMPLES)


def test_runs_of_different_text_get_a_note(cli):
    assert "cannot be compared" in cli("report", log("3gram.we"), log("5gram.ce")).out
    assert "cannot be compared" not in cli("report", log("3gram.we"), log("2gram.we")).out


def test_users_text_stays_text(cli, tmp_path):
    path = write(tmp_path / "log", [token(0, "\x1b[31m[bold]|<i>"), token(1, logp="\x9b2J")])
    out = cli("report", path, "--by", "target").out
    assert "\\x1b[31m[bold]|<i>" in out and "\x1b" not in out and "\x9b" not in out
    cli("report", path, "-o", tmp_path / "report.md")
    assert "\\[bold\\]\\|&lt;i&gt;" in (tmp_path / "report.md").read_text("utf-8")


def test_help_and_version_do_not_import_polars():
    script = "import sys; sys.modules['polars'] = None; from jsonl_analytics.cli.main import main; main()"
    for words, expected in ((["report", "--help"], "Examples:"), (["--version"], ja.__version__)):
        assert expected in subprocess.check_output([sys.executable, "-c", script, *words], text=True)


def test_a_closed_pipe_ends_quietly():
    with subprocess.Popen(
        [*COMMAND, "report", GOLD], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_ctrl_c_ends_quietly():
    def with_default_handler():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "report", "-"], preexec_fn=with_default_handler, **pipes) as process:
        # More than a pipe holds, so this returns only once the command is reading.
        process.stdin.write((json.dumps(token()) + "\n").encode() * 5000)
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        process.stdin.close()
        assert (process.stderr.read().strip(), process.wait()) == (b"", 130)
