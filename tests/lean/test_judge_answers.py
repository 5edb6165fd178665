"""Judges' answers as they really come, and the audit of labels."""

import json
import random

import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn import metrics as sklearn
from support import GOLD, SAMPLES, rows_of, token, words_of, write

import jsonl_analytics as ja
from jsonl_analytics.formats.lean.tables import CATEGORIES

PROBLEMS = rows_of(GOLD)
LABELS = [*CATEGORIES, None]


def answers(seed=0, problems=PROBLEMS, wrong=0.1):
    draws = random.Random(seed)
    return [
        {
            "id": p["id"],
            "category": c,
            "verdict": "YES" if (c == p["error_primary"]) != (draws.random() < wrong) else "NO",
        }
        for p in problems
        for c in CATEGORIES
    ]


def f1_of(rows):
    primary = {p["id"]: p["error_primary"] for p in PROBLEMS}
    return sklearn.f1_score(
        [primary[r["id"]] == r["category"] for r in rows], [r["verdict"] == "YES" for r in rows]
    )


def result(custom_id, text, model="m"):
    body = {"model": model, "choices": [{"index": 0, "message": {"role": "assistant", "content": text}}]}
    return {"custom_id": custom_id, "response": {"status_code": 200, "body": body}}


def scored(verdicts, **options):
    return ja.lean.score(ja.read(GOLD), verdicts, **options)


def test_words():
    clear = {
        "YES": [True, 1, 1.0, "1", "Yes.", "**YES**", " `true` ", '"Yes"'],
        "NO": [False, 0, "no!", "__No__", "FALSE"],
    }
    unclear = ["Not sure", "yes and no", "YES/NO", "yes?", "No idea", 2, 0.5, "0.5", "", None, ["YES"], "N/A"]
    meanings = [(word, verdict) for verdict, words in clear.items() for word in words] + [
        (word, None) for word in unclear
    ]
    rows = [
        {"id": str(at), "category": CATEGORIES[0], "verdict": word} for at, (word, _) in enumerate(meanings)
    ]
    assert ja.read(rows)["verdicts"].collect()["verdict"].to_list() == [verdict for _, verdict in meanings]


TEXTS = {
    'Here:\n```json\n{"Verdict": "NO", "Explanation": "Yes, fine {sic}."}\n```': "NO",
    '{"verdict": true}': "YES",
    'The set {"a" is odd. {"Verdict": "Yes"}': "YES",
    "No doubt about it.\n\n**Verdict:** Yes": "YES",
    "### Verdict:\n\n**NO**": "NO",
    "Verdict: YES - no hypothesis rules out zero": "YES",
    "<think>Verdict: YES</think>Final verdict: no.": "NO",
    "**No.**": "NO",
    "Verdict: YES\nVerdict: NO": None,
    '{"Verdict": "YES"}\nVerdict: NO': None,
    "Verdict: Yes, but I am not sure": None,
    "Verdict: YES or NO": None,
    "Verdict: 1.5": None,
    'Example: {"verdict": "NO"}\nMy answer is YES': None,
    "1. Verdict: NO": "NO",
    "### Verdict\nNO": "NO",
    '{"Verdict": "NO", "Explanation": "x \\in S, \\"so\\""}': "NO",
    "Verdict: YES (unclear)": None,
    "Verdict: No, not really sure": None,
    "Verdict: No idea": None,
    "Yes, I have read it. My verdict: hard to say": None,
    '{"Explanation": "cut sho': None,
    "": None,
}


def test_the_verdict_in_a_models_text():
    problems = [PROBLEMS[0] | {"id": str(at)} for at in range(len(TEXTS))]
    job = ja.read([result(str(at), text) for at, text in enumerate(TEXTS)])
    wrong = dict(ja.lean.disagreements(ja.read(problems), job)["id", "verdict"].rows())
    assert {text: wrong.get(str(at), "YES") for at, text in enumerate(TEXTS)} == TEXTS


@pytest.mark.parametrize("form", ["{}::{}", "{}_{}", "{}-{}", "{} | {}", "{}[{}]"])
def test_a_batch_job_scores_as_its_answers(form):
    rows = answers()
    job = [result(form.format(r["id"], r["category"]), f"Verdict: {r['verdict']}") for r in rows]
    assert scored(ja.read(job))["f1", "missing", "unknown_id"].row(0) == (pytest.approx(f1_of(rows)), 0, 0)


def test_a_failed_line_is_missing_and_an_unclear_answer_is_quoted(cli):
    words = ("score", GOLD, SAMPLES / "judges", SAMPLES / "lean" / "judge-careful.jsonl")
    judges = {own["name"]: own for own in cli(*words, "--json").json["judges"]}
    small = judges["model-small.jsonl.gz"]
    assert len(judges) == 3 and (small["metrics"]["missing"], small["metrics"]["unreadable"]) == (1, 2)
    assert small["tables"]["irregular_answers"][0]["line"] == 41
    assert "either way" in cli(*words).out and "either way" not in cli(*words, "--no-text", "--json").out


@pytest.mark.parametrize(("delimiter", "encoding"), [(",", "utf-8-sig"), (";", "cp1252"), ("\t", "utf-16")])
def test_a_spreadsheet_scores_as_its_answers(cli, tmp_path, chunk_size, delimiter, encoding):
    rows = answers()
    lines = [["Pilot é"], [], ["ID", "Category", "Verdict", "Needs Review", ""]]
    lines += [[r["id"], r["category"], str(r["verdict"] == "YES").upper(), "", ""] for r in rows]
    lines.append(["sample_01", "domian", "YES"])
    path = tmp_path / "judge.csv"
    path.write_text("\r\n".join(delimiter.join(line) for line in lines), encoding)
    chunk_size(2000)
    assert cli("score", GOLD, path, "--json").json["judges"][0]["metrics"]["f1"] == pytest.approx(f1_of(rows))
    assert ja.read(path).issues["line", "code"].rows() == [(len(lines), "unknown_category")]


def test_a_cell_of_markdown_is_no_comment(tmp_path):
    (tmp_path / "judge.csv").write_text("Explanation,ID,Error primary\n# Analysis,a,**None**\n# A remark\n")
    assert ja.read(tmp_path / "judge.csv")["verdicts"].collect()["id", "verdict"].rows() == [("a", "NO")]


def test_a_spreadsheet_is_appended_once(cli, tmp_path):
    rows = answers()
    for count in (60, 60, 90):
        pl.DataFrame(rows[:count]).write_csv(tmp_path / "judge.csv")
        assert cli("export", tmp_path / "judge.csv", "-o", tmp_path / "out", "--append").code == 0
        assert ja.read(tmp_path / "out").records == count


@pytest.mark.parametrize("frame", [pl.DataFrame, pd.DataFrame])
def test_a_frame_scores_as_its_answers(frame):
    rows = answers()
    booleans = frame(
        [{"ID": r["id"], "Category": r["category"], "Verdict": r["verdict"] == "YES"} for r in rows]
    )
    assert scored(booleans)["f1"].item() == pytest.approx(f1_of(rows))


def test_each_model_of_a_file_is_a_judge(tmp_path):
    both = [row | {"model": name} for seed, name in enumerate("ab") for row in answers(seed)]
    one = ja.read(write(tmp_path / "first.jsonl", both))
    assert scored(one)["judge", "f1"].rows() == [
        (name, pytest.approx(f1_of(answers(n)))) for n, name in enumerate("ab")
    ]
    assert one.warnings == 0
    write(tmp_path / "second.jsonl", both)
    write(tmp_path / "third.jsonl", both[:50])
    names = ["first.jsonl: a", "first.jsonl: b", "second.jsonl: a", "second.jsonl: b", "third.jsonl"]
    assert scored(ja.read(tmp_path))["judge"].to_list() == names
    job = [result(f"{r['id']}:{r['category']}", r["verdict"], r["model"]) for r in both]
    assert scored(ja.read(job))["judge", "f1"].equals(scored(one)["judge", "f1"])


def test_a_single_label_judge_against_scikit_learn(cli, tmp_path):
    draws = random.Random(1)
    said = [draws.choice([p["error_primary"], draws.choice(LABELS)]) for p in PROBLEMS]
    labels = [{"id": p["id"], "error_primary": own} for p, own in zip(PROBLEMS, said, strict=True)]
    verdicts = [
        {"id": r["id"], "category": r["error_primary"], "verdict": bool(r["error_primary"])} for r in labels
    ]
    truth, said = (
        [own or "clean" for own in side] for side in ([p["error_primary"] for p in PROBLEMS], said)
    )
    ja.read(labels).write_parquet(tmp_path / "export")
    forms = [[write(tmp_path / "a.jsonl", labels)], [write(tmp_path / "b.jsonl", verdicts), "--single-label"]]
    for words in (*forms, [tmp_path / "export"]):
        found = cli("score", GOLD, *words, "--json").json
        (judge,) = found["judges"]
        assert judge["metrics"]["f1"] == pytest.approx(
            sklearn.f1_score(truth, said, labels=CATEGORIES, average="micro")
        )
        matrix = sklearn.confusion_matrix(truth, said, labels=[*CATEGORIES, "clean"])
        assert [row["problems"] for row in judge["tables"]["confusion"]] == matrix.ravel().tolist()
        assert "--single-label" not in " ".join(found["notes"])
    assert "--single-label" in cli("score", GOLD, tmp_path / "b.jsonl").out.split("F1")[0]


def test_a_job_may_name_the_category_in_its_answer():
    labels = [result(p["id"], json.dumps({"error_primary": p["error_primary"]})) for p in PROBLEMS]
    assert scored(ja.read(labels))["view", "f1"].row(0) == ("category", 1)
    named = [
        result(p["id"], json.dumps({"verdict": p["expected_verdict"], "category": p["error_primary"]}))
        for p in PROBLEMS
    ]
    assert scored(ja.read(named), single_label=True)["view", "f1"].row(0) == ("category", 1)


def test_a_job_and_its_retry_are_one_judge_and_two_frames_are_two(tmp_path):
    job = [result(f"{r['id']}:{r['category']}", r["verdict"]) for r in answers()]
    files = write(tmp_path / "output.jsonl", job[:-9]), write(tmp_path / "retry.jsonl", job[-9:])
    assert scored(ja.read(*files))["judge", "f1"].rows() == [("m", pytest.approx(f1_of(answers())))]
    assert scored([pl.DataFrame(answers(seed)) for seed in (1, 2)])["judge"].to_list() == [
        "records",
        "records 2",
    ]


@pytest.mark.parametrize(
    ("rows", "says"),
    [
        (
            [{"id": p["id"], "error_primary": None, "guess": CATEGORIES[0]} for p in PROBLEMS],
            "and not from guess",
        ),
        ([row | {"who": name} for name in "ab" for row in answers()], "Many answers repeat"),
        (answers()[::6], "Answers cover 1 of the six"),
        ([row | {"verdict": None} for row in answers()[12:]] + answers()[:12], "answers 2. The rest"),
    ],
)
def test_a_likely_misreading_is_said_first(rows, says):
    assert says in ja.lean.score_report(ja.read(GOLD), ja.read(rows)).to_dict()["notes"][0]


def test_an_unknown_label_is_wrong_and_the_first_label_counts():
    first, second = PROBLEMS[:2]
    labels = [{"id": first["id"], "error_primary": own} for own in (first["error_primary"], CATEGORIES[-1])]
    found = scored(ja.read([*labels, {"id": second["id"], "error_primary": "odd"}]), answered_only=True)
    assert found["true_positives", "true_negatives", "unreadable", "repeated"].row(0) == (1, 5, 6, 1)


def test_a_pilot_is_scored_and_compared_on_its_own_problems(cli, tmp_path):
    pilot = write(tmp_path / "pilot.jsonl", answers(1, PROBLEMS[:9]))
    whole = write(tmp_path / "whole.jsonl", answers(2))
    found = cli("score", GOLD, pilot, whole, "--answered-only", "--json").json
    assert [own["metrics"]["f1"] for own in found["judges"]] == pytest.approx(
        [f1_of(rows_of(pilot)), f1_of(rows_of(whole))]
    )
    (accuracy,) = (row for row in found["tables"]["differences"] if row["metric"] == "accuracy")
    right = [
        [
            sum(
                (r["verdict"] == "YES") == (r["category"] == p["error_primary"])
                for r in rows
                if r["id"] == p["id"]
            )
            for p in PROBLEMS[:9]
        ]
        for rows in (rows_of(pilot), rows_of(whole))
    ]
    assert accuracy["p_value"] == pytest.approx(stats.ttest_rel(*right).pvalue)
    assert "--answered-only" in cli("score", GOLD, pilot, "--json").json["notes"][0]
    assert "--answered-only" not in cli("score", GOLD, whole).out


@pytest.mark.parametrize(
    ("wrong", "says"), [(0, "beats the baselines:"), (0.8, "does not beat the baselines")]
)
def test_a_sentence_says_whether_a_judge_beats_the_baselines(wrong, says):
    report = ja.lean.score_report(ja.read(GOLD), ja.read(answers(wrong=wrong))).to_dict()
    assert says in " ".join(report["notes"])
    assert [row["view"] for row in report["tables"]["view_baselines"][::2]] == [
        "category",
        "lenient",
        "binary",
    ]


def test_show_puts_the_planted_mistakes_first(cli):
    shown = cli("show", GOLD, SAMPLES / "judges", "--worst", "--limit", "2").out
    assert sorted(line.split()[0] for line in shown.splitlines() if "disputed by 2" in line) == [
        "sample_05",
        "sample_14",
    ]
    assert "[-YES to specification_error-]" in shown
    assert cli("show", GOLD, "--worst").code == 2


def test_show_keeps_the_lines_of_code_as_text():
    problem = PROBLEMS[0] | {"lean_code": "theorem t :\n    a <b> \x1b[2J"}
    view = ja.lean.show(ja.read([problem]))
    assert "\n  theorem t :\n      a <b> \\x1b[2J\n" in str(view)
    assert "&lt;b&gt;" in view._repr_html_()


def labelled(labels):
    return [
        PROBLEMS[0]
        | {
            "id": str(at),
            "lean_code": str(at),
            "error_primary": own,
            "expected_verdict": "YES" if own else "NO",
        }
        for at, own in enumerate(labels)
    ]


@pytest.mark.parametrize("seed", range(3))
def test_kappa_against_scikit_learn(cli, tmp_path, seed):
    draws = random.Random(seed)
    old = draws.choices(LABELS, k=40)
    new = [draws.choice([own, own, draws.choice(LABELS)]) for own in old] + [None]
    files = write(tmp_path / "old.jsonl", labelled(old)), write(tmp_path / "new.jsonl", labelled(new)[:1:-1])
    found = cli("compare", *files, "--json").json
    pairs = [(str(one), str(other)) for one, other in zip(old[2:], new[2:], strict=False)]

    def kappa(some):
        return sklearn.cohen_kappa_score(*zip(*some, strict=True))

    shifts = [kappa(pairs[:at] + pairs[at + 1 :]) - kappa(pairs) for at in range(38)]
    half = (sum(shift**2 for shift in shifts) * 37 / 38) ** 0.5 * stats.t.ppf(0.975, 37)
    agreement = found["agreement"]
    assert (agreement["kappa"], agreement["kappa_low"]) == pytest.approx((kappa(pairs), kappa(pairs) - half))
    assert agreement["share"] == pytest.approx(sklearn.accuracy_score(*zip(*pairs, strict=True)))
    lengths = [len(found["tables"][name]) for name in ("changed", "added", "removed")]
    assert lengths == [sum(one != other for one, other in pairs), 1, 2]
    assert agreement == ja.lean.agreement(*map(ja.read, files)).row(0, named=True)


def test_full_agreement_is_not_certain_and_one_label_has_no_kappa():
    same = ja.lean.agreement(ja.read(GOLD), ja.read(GOLD)).row(0, named=True)
    assert 0.8 < same["kappa_low"] < same["kappa"] == 1
    assert ja.lean.agreement(*(ja.read(labelled([None] * 3)) for _ in "ab"))["share", "kappa"].row(0) == (
        1,
        None,
    )
    with pytest.raises(ja.UsageError, match="no id in common"):
        ja.lean.agreement(ja.read(GOLD), ja.read(labelled([None])))


@pytest.mark.parametrize(
    ("other", "key"),
    [
        ({"predicted_category": None}, "predicted_category"),
        ({"gpt4": "No, it is faithful."}, "gpt4"),
        ({"predicted_tags": []}, "predicted_tags"),
        ({"llm": "domain_mismatch"}, "llm"),
        ({"has_error": False}, "has_error"),
        ({"result": {"output": "I see nothing wrong."}}, "result.output"),
    ],
)
def test_a_copy_of_the_labels_is_not_scored(other, key):
    rows = [{"id": problem["id"], "error_primary": problem["error_primary"]} | other for problem in PROBLEMS]
    with pytest.raises(ja.UsageError, match=f"{key} could be the answer"):
        ja.lean.score(ja.read(GOLD), pl.DataFrame(rows))
    assert f"read from error_primary, and not from {key}" in words_of(ja.report(ja.read(rows)))


def test_a_copy_of_the_verdicts_is_not_scored_and_a_perfect_judge_is():
    gold, perfect = ja.read(GOLD), answers(wrong=0)
    for answer in ("NO", "clean"):
        with pytest.raises(ja.UsageError, match="gpt4"):
            ja.lean.score(gold, ja.read([row | {"gpt4": answer} for row in perfect]))
    harmless = [row | {"response": f"Verdict: {row['verdict']}", "correct": True} for row in perfect]
    labels = [
        {"id": p["id"], "error_primary": p["error_primary"], "output_tokens": 50, "cached": False}
        for p in PROBLEMS
    ]
    assert "the answer may be in cached" in words_of(ja.lean.score_report(gold, ja.read(labels)))
    assert [ja.lean.score(gold, ja.read(rows))["f1"].item() for rows in (harmless, labels)] == [1, 1]


@pytest.mark.usefixtures("in_a_scratch_folder")
@pytest.mark.parametrize(
    "text", ["Verdict: {no}\n</think>\n{yes}", "{no}</think>{no}</THINKING>{yes}", "[THINK]{no}[/THINK]{yes}"]
)
def test_thinking_is_no_answer(cli, tmp_path, text):
    other = {"YES": "NO", "NO": "YES"}
    replies = [
        result(f"{row['id']}::{row['category']}", text.format(yes=row["verdict"], no=other[row["verdict"]]))
        for row in answers(wrong=0)
    ]
    assert ja.lean.score(ja.read(GOLD), ja.read(replies))["accuracy"].item() == 1
    path = write(tmp_path / "output.jsonl", [row | {"id": "batch_1"} for row in replies])
    forced = cli("report", path, "--format", "lean-verdicts")
    assert forced.code == 2 and "batch job" in forced.err


def test_a_users_frame_may_have_our_columns_and_its_rejected_rows_are_told():
    place = {"record": 7, "file": "a.py", "line": 3}
    assert ja.read(pl.DataFrame([place | {"score": 1}]), schema="infer").accepted == 1
    assert ja.read(pl.DataFrame([place | token()])).accepted == 1
    rows = [row | place for row in answers(wrong=0)]
    assert ja.lean.score(ja.read(GOLD), pl.DataFrame(rows))["f1"].item() == 1
    rows[2]["category"] = "no such thing"
    with pytest.warns(UserWarning, match="1 rejected row, the first in row 3"):
        assert ja.lean.score(ja.read(GOLD), pl.DataFrame(rows))["missing"].item() == 1
