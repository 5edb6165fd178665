"""Threads, periods of traffic, and fine-tuning data by thread."""

import json
import random
from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest
from support import DATA, PRICES, SAMPLES, chat, rows_of, stream, write
from test_finetune import validated

import jsonl_analytics as ja

CHATS = SAMPLES / "threads" / "chats.jsonl"
CALL = {
    "role": "assistant",
    "tool_calls": [{"id": "abcdefghi", "function": {"name": "f", "arguments": '{"a": 1}'}}],
}


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def turn(second, *messages, reason="stop", **request):
    """The last message is the answer."""
    moment = datetime(2026, 3, 1, tzinfo=UTC) + timedelta(seconds=second)
    row = chat(date=moment.isoformat(), answer=messages[-1], messages=list(messages[:-1]), **request)
    row["response"]["choices"][0]["finish_reason"] = reason
    return row


def conversation(name, turns, start=0, step=1):
    messages = [own(f"{name} {n}") for n in range(turns) for own in (user, assistant)]
    return [turn(start + n * step, *messages[: 2 * n + 2]) for n in range(turns)]


def threads_of(rows):
    return ja.read(rows)["requests"].collect()["thread"].to_list()


def test_calls_in_any_order_and_with_gaps_make_their_threads(chunk_size, tmp_path):
    chunk_size(3000)
    rng = random.Random(0)
    rows = [row | {"truth": name} for name in range(30) for row in conversation(name, rng.randint(1, 6))]
    rows = rng.sample(rows, len(rows) * 4 // 5)
    logs = ja.read(rows)
    logs.write_parquet(tmp_path / "out")
    first = {row["truth"]: at for at, row in reversed(list(enumerate(rows, 1)))}
    for dataset in (logs, ja.read(tmp_path / "out")):
        assert dataset["requests"].collect()["thread"].to_list() == [first[row["truth"]] for row in rows]
        assert ja.mistral.usage(dataset)["threads"].item() == len(first)


def test_an_answer_is_known_however_the_client_sends_it_back():
    thinking = [{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "Yes "}]
    respelt = {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "x", "function": {"name": "f", "arguments": {"a": 1}}}],
    }
    rows = [
        turn(0, user("a"), assistant(thinking)),
        turn(1, user([{"type": "text", "text": "a"}]), assistant("Yes"), user("b"), CALL),
        turn(2, user("c"), CALL),
        turn(3, user("c"), respelt, {"role": "tool", "content": "7"}, assistant("7")),
        turn(4, user("d"), assistant("")) | {"response": stream({"content": "N"}, {"content": "o"})},
        turn(5, user("d"), assistant("No"), user("e"), assistant("f")),
        turn(6, user("d"), assistant("Another answer"), user("e"), assistant("f")),
    ]
    assert threads_of(rows) == [1, 1, 3, 3, 5, 5, 7]


def test_conversations_that_open_alike_stay_apart():
    opening = user("Hi"), assistant("Hello")
    failed = turn(2, *opening, user("a"), assistant("")) | {"response": {"message": "Slow down"}}
    rows = [turn(0, *opening), turn(1, *opening), failed]
    rows += [
        turn(3, *opening, user("a"), assistant("b")),
        turn(4, *opening, user("c"), assistant("d")),
        turn(9, *opening),
    ]
    assert threads_of(rows) == [1, 2, 2, 2, 1, 6]


def test_ids_link_calls_even_in_a_loop_and_a_repeat_joins_its_original():
    def response(own, previous):
        return chat() | {
            "request": {"input": own, "previous_response_id": previous},
            "response": {"object": "response", "id": own},
        }

    talk = [
        chat() | {"request": {"inputs": text}, "response": {"conversation_id": "c", "outputs": []}}
        for text in "ab"
    ]
    embedding = chat() | {"request": {"input": "a"}, "response": {"data": [{"embedding": []}]}}
    rows = [
        response("c", "b"),
        response("a", None),
        response("b", "a"),
        response("x", "y"),
        response("y", "x"),
    ]
    assert threads_of([*rows, *talk, embedding, chat(), chat()]) == [1, 1, 1, 4, 4, 6, 6, None, 9, 9]


def test_an_export_of_the_first_release_gets_threads_and_prompts():
    requests = ja.read(DATA / "export-v1", format="mistral")["requests"].collect()
    assert requests.filter(endpoint="chat")["thread"].null_count() == 0 and requests["system_prompt"].count()


def test_cost_by_thread_adds_up_and_show_starts_with_the_costliest(cli):
    logs = ja.read(CHATS)
    threads = ja.mistral.threads(logs, prices=PRICES)
    assert threads.height == 40 and threads["cost"].is_sorted(descending=True)
    assert threads["cost"].sum() == pytest.approx(ja.mistral.usage(logs, prices=PRICES)["cost"].item())
    printed = cli("show", CHATS, "--worst", "--limit", 1, "--prices", PRICES).out
    assert printed.startswith(f"Thread {threads['thread'][0]}: {threads['requests'][0]} calls")
    assert printed.count("Where is order") == printed.count("assistant calls: find_order(") == 1
    assert cli("report", CHATS, "--by", "system_prompt", "--no-text").code == 2


def test_show_keeps_text_as_text_and_marks_a_branch():
    opening = user("<script>\x1b\nline two"), assistant("b")
    rows = [
        turn(0, *opening),
        turn(1, *opening, user("c"), assistant("d")),
        turn(2, *opening, user("e"), assistant("f")),
    ]
    view = ja.mistral.show(ja.read(rows))
    assert "<script>" not in view._repr_html_() and "\x1b" not in str(view)
    assert str(view).count("goes on from message 2") == 1 and "\n  line two" in str(view)


# The clocks go forward in Paris on 29 March.
NIGHTS = [
    chat(n, f"2026-03-{own}:00Z") for n, own in enumerate(["28T22:59", "28T23:00", "29T21:59", "29T22:00"])
]


@pytest.mark.parametrize(
    ("options", "lines"),
    [
        ({"since": "2026-03-29"}, [3, 4]),
        ({"until": date(2026, 3, 28)}, [1, 2]),
        ({"since": "2026-03-29", "until": "2026/03/29", "tz": "europe/paris"}, [2, 3]),
        ({"until": "2026-03-29 00:00", "tz": "Europe/Paris"}, [1, 2]),
        ({"since": "2026-03-29T22:00:00Z", "tz": "Asia/Tokyo"}, [4]),
    ],
)
def test_a_period(options, lines):
    logs = ja.read(NIGHTS, **options)
    assert (
        logs["requests"].collect()["line"].to_list()
        == logs["messages"].collect()["record"].unique().to_list()
        == lines
    )


def test_days_are_local_and_stored_times_are_not(cli, tmp_path):
    logs = ja.read(NIGHTS, tz="Europe/Paris")
    assert ja.mistral.usage(logs, "day")["requests"].to_list() == [1, 2, 1]
    logs.write_parquet(tmp_path / "out")
    assert pl.read_parquet(tmp_path / "out" / "daily_usage")["requests"].to_list() == [1, 2, 1]
    assert pl.read_parquet(tmp_path / "out" / "requests")["request_date"][0] == datetime(
        2026, 3, 28, 22, 59, tzinfo=UTC
    )
    assert "In Europe/Paris" in ja.report(logs)._repr_html_()
    assert ja.mistral.usage(logs.where("day = '2026-03-29'"))["requests"].item() == 2


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("--tz Paris", "did you mean Europe/Paris"),
        ("--since 03/04/2026", "is not a date"),
        ("--since 2030-01-01", "no record"),
        ("--model mistral-large", "did you mean 'mistral-large-latest'"),
    ],
)
def test_a_wrong_period_or_model(cli, words, says):
    result = cli("sql", "SELECT * FROM requests", CHATS, *words.split())
    assert result.code == 2 and says in result.err


def written(tmp_path, rows, **options):
    counts = ja.mistral.write_finetune(ja.read(rows), tmp_path / "train.jsonl", overwrite=True, **options)
    return counts.row(0, named=True), [example["messages"] for example in validated(tmp_path / "train.jsonl")]


def test_one_example_a_thread_and_a_count_of_repeated_prefixes(cli, tmp_path):
    rows = conversation("a", 3)[::-1] + conversation("b", 1)
    counts, examples = written(tmp_path, rows)
    assert (len(examples), counts["repeating_a_prefix"]) == (4, 2)
    counts, examples = written(tmp_path, rows, whole_threads=True)
    assert (list(map(len, examples)), counts["repeating_a_prefix"]) == ([6, 2], 0)
    assert (
        "2 of the 4 examples start with"
        in cli("export", write(tmp_path / "log", rows), "--to", "finetune", "-o", tmp_path / "out").err
    )


@pytest.mark.parametrize("whole_threads", [False, True])
def test_a_holdout_splits_by_thread_and_the_same_way_each_time(tmp_path, whole_threads):
    rows = [row for name in range(200) for row in conversation(name, 1 + name % 3)]

    def sides(rows):
        counts, train = written(tmp_path, rows, holdout="20%", whole_threads=whole_threads)
        held = [example["messages"] for example in rows_of(tmp_path / "train.validation.jsonl")]
        assert counts["held_out"] == len(held)
        return [{messages[0]["content"] for messages in side} for side in (train, held)]

    train, held = sides(rows)
    assert train.isdisjoint(held) and len(train | held) == 200 and 25 < len(held) < 55
    fewer_train, fewer_held = sides(rows[:150][::-1])
    assert fewer_train <= train and fewer_held <= held


@pytest.mark.parametrize("options", [{}, {"whole_threads": True}, {"since": "2026-03-01T00:00:02"}])
def test_a_truncated_answer_never_comes_back(tmp_path, options):
    start, cut = (user("a"), assistant("b")), (user("c"), assistant("It is CUT"))
    rows = [
        turn(0, *start),
        turn(1, *start, *cut, reason="length"),
        turn(2, *start, *cut, user("Go on"), assistant("d")),
    ]
    trimmed = turn(3, *cut, user("More"), assistant("e"))
    _, examples = written(tmp_path, [*rows, trimmed, turn(4, user("f"), assistant("g"))], **options)
    assert "CUT" not in json.dumps(examples) and len(examples) == (1 if "since" in options else 2)


def test_the_stricter_rules_are_counted_and_whole_threads_keeps_them(tmp_path):
    tools = [
        {"type": "function", "function": {"name": "f", "description": "", "parameters": {"type": "object"}}}
    ]
    result = {"role": "tool", "tool_call_id": "abcdefghi", "content": "7"}
    rows = [
        turn(0, user("a"), assistant("b"), tools=tools),
        turn(1, user("a"), assistant("b"), user("c"), CALL, tools=tools),
        turn(2, user("d"), CALL, result, assistant("e")),
    ]
    counts, _ = written(tmp_path, rows)
    assert (counts["requests"], counts["ending_on_a_call"], counts["with_undefined_tools"]) == (3, 1, 1)
    assert written(tmp_path, rows, whole_threads=True)[1] == [[user("a"), assistant("b")]]


def test_a_shared_worked_example_does_not_put_all_threads_on_one_side(tmp_path):
    rows = [turn(n, user("2+2"), assistant("4"), user(f"{n}+1"), assistant(str(n + 1))) for n in range(100)]
    assert 35 < written(tmp_path, rows, holdout="50%")[0]["held_out"] < 65


def test_a_prefix_is_no_branch():
    rows = [turn(0, user("a"), assistant("Ye") | {"prefix": True}, assistant("Yes"))]
    printed = str(
        ja.mistral.show(ja.read([*rows, turn(1, user("a"), assistant("Yes"), user("b"), assistant("c"))]))
    )
    assert "2 calls" in printed and "goes on" not in printed and printed.count("Ye") == 1


def test_an_answer_that_is_generated_again_stays_out_of_an_old_thread():
    opening, day = (user("Hi"), assistant("Hello")), 86_400
    again = [turn(day + n, *opening, user("a"), assistant(str(n))) for n in (1, 2)]
    assert threads_of([turn(0, *opening), turn(day, *opening), *again]) == [1, 2, 2, 2]


def test_a_filter_says_how_many_calls_could_not_be_tested():
    (note,) = ja.read(SAMPLES / "batch", since="2026-01-01").notes()
    assert note.endswith("leaves out 3 of 30 requests, of which 3 have no date")
