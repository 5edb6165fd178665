"""`--redact` replaces the details and nothing else, and changes no number."""

import json
import random
import re

import polars as pl
import pytest
from batch_jobs import line, result
from support import EXTRACT, GOLD, PRICES, SAMPLES, chat, log, rows_of, stored, stream, token, write
from test_prune import all_text

import jsonl_analytics as ja
from jsonl_analytics.redacting.texts import Redactor

pytestmark = pytest.mark.filterwarnings("ignore:redacted", "ignore:.*The cost leaves out")

# The numbers are those that the networks, the regulators and the standards publish for examples.
DETAILS = {
    "EMAIL": [
        "pat@example.org",
        "José.O'Neil+x@mail.example.co.uk",
        "noreply@example.com",
        "pat%40example.org",
    ],
    "PHONE": [
        *(
            "+44 20 7946 0958",
            "+442079460958",
            "+44 (0)20 7946 0958",
            "+33\u00a06\u00a012\u00a034\u00a056\u00a078",
        ),
        *(
            "(415) 555-2671",
            "415-555-2671",
            "1-800-555-0199",
            "+1 555 123 4567",
            "020 7946 0958",
            "06 12 34 56 78",
        ),
    ],
    "CARD": ["4111 1111 1111 1111", "4111111111111111", "5555-5555-5555-4444", "3782 822463 10005"],
    "IBAN": ["GB82 WEST 1234 5698 7654 32", "DE89370400440532013000", "fr14 2004 1010 0505 0001 3m02 606"],
    "IP": ["192.0.2.17", "2001:db8::8a2e:370:7334", "fe80::1"],
    "API_KEY": ["sk-proj-" + "aB3_" * 9, "AKIA" + "IOSFODNN7EXAMPLE", "ghp_" + "a1" * 18, "hf_" + "aB" * 17],
}
HARMLESS = [
    *(
        "order 1234567890123456",
        "4111 1111 1111 1112",
        "GB83 WEST 1234 5698 7654 32",
        "2026-03-02 10:00:00+01:00",
    ),
    *(
        "01.02.2026 10:30",
        "version 1.2.3",
        "v1.2.3.4",
        "1.2.3.4.5",
        "256.1.1.1",
        "0.4111111111111111",
        "1772445600",
    ),
    *(
        "x[1::2]",
        "std::vector",
        "logo@2x.png",
        "\n@app.route",
        "sk-learn-is-a-library-for-python",
        "+1 or +20",
    ),
    *("123e4567-e89b-12d3-a456-426614174000", "claude-3-5-sonnet@20240620", "100 200 3000", "1e+1234567890"),
]
ALL = [(kind, detail) for kind, details in DETAILS.items() for detail in details]
SENTENCE = "Mail pat@example.org or call +44 20 7946 0958 about 4111 1111 1111 1111."
REDACTED = "Mail [EMAIL] or call [PHONE] about [CARD]."


def redact(*texts):
    return Redactor().texts(pl.Series(texts)).to_list()


def test_details_among_other_text_at_any_depth_of_json():
    chance, texts, expected = random.Random(0), [], []
    gaps = [" and ", ", ", "\n", "\t", '" "', " (x) ", ". ", "，", " é ", "<>", "; ", " \\", " \\\\"]
    for _ in range(1500):
        chosen = [chance.choice([*ALL, *((None, text) for text in HARMLESS)]) for _ in range(3)]
        between = [chance.choice(gaps) for _ in chosen]
        if any(
            gap.endswith("\\") and text[0] in "bfnrt"
            for gap, (_, text) in zip(between, chosen[1:], strict=False)
        ):
            continue  # That is an escape.
        texts.append("".join(text + gap for (_, text), gap in zip(chosen, between, strict=True)))
        expected.append(
            "".join(
                (f"[{kind}]" if kind else text) + gap
                for (kind, text), gap in zip(chosen, between, strict=True)
            )
        )
    assert redact(*texts) == expected
    once = [json.dumps({"text": text}) for text in texts]
    assert [json.loads(text)["text"] for text in redact(*once)] == expected
    twice = [json.dumps([text]) for text in once]
    assert [json.loads(json.loads(text)[0])["text"] for text in redact(*twice)] == expected
    assert redact(*expected) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2026 4111 1111 1111 1111 123", "2026 [CARD] 123"),
        ("+1 415 555 2671 10 times", "[PHONE] 10 times"),
        ("10.0.0.1:8080 10.0.0.1-10.0.0.9 2001:db8::1", "[IP]:8080 [IP]-[IP] [IP]"),
        ("pat@example.org_sam@example.org", "[EMAIL][EMAIL]"),
        ("415-555-2671/415-555-2672 Phone-415-555-2671", "[PHONE]/[PHONE] Phone-[PHONE]"),
        ("4111111111111111-12/27 and'pat@example.org'", "[CARD]-12/27 and'[EMAIL]'"),
        ("[note] card: 4111111111111111, gain +1.2345678901", "[note] card: [CARD], gain +1.2345678901"),
        ("请联系pat@example.org谢谢", "请联系[EMAIL]谢谢"),
        (
            '{"a": "\\u003cpat\\u0040example.org\\u003e \\u002B442079460958"}',
            '{"a": "\\u003c[EMAIL]\\u003e [PHONE]"}',
        ),
        ('{"a": 4111111111111111, "b": [4111111111111111]}', '{"a": "[CARD]", "b": ["[CARD]"]}'),
        ('{"a": "{\\"b\\": 4111111111111111}"}', '{"a": "{\\"b\\": \\"[CARD]\\"}"}'),
        ('{"a": "cards: 4111111111111111, \\\\", "b": 1}', '{"a": "cards: [CARD], \\\\", "b": 1}'),
    ],
)
def test_details_beside_other_things(text, expected):
    assert redact(text, None) == [expected, None]


def test_keys_stay_apart():
    (text,) = redact('{"pat@example.org": "sam@example.org", "sam@example.org": 2}')
    assert list(json.loads(text).values()) == ["[EMAIL]", 2] and "example" not in text


def pieces(text, size):
    return [text[at : at + size] for at in range(0, len(text), size)]


def streamed(size):
    arguments = json.dumps({"to": "pat@example.org", "card": 4111111111111111})
    calls = [
        {"tool_calls": [{"index": at, "id": f"call{at}", "function": {"name": "send", "arguments": piece}}]}
        for piece in pieces(arguments, size)
        for at in (0, 1)
    ]
    return chat(size) | {
        "response": stream(*({"content": piece} for piece in pieces(SENTENCE, size)), *calls)
    }


@pytest.mark.parametrize("to", ["parquet", "jsonl"])
def test_a_stream_still_adds_up_wherever_it_is_split(tmp_path, to):
    logs = ja.read([streamed(size) for size in (1, 2, 5, 16, 100)])
    if to == "jsonl":
        logs.write_jsonl(tmp_path / "out", redact=True)
        calls = rows_of(tmp_path / "out")
    else:
        logs.write_parquet(tmp_path / "out", redact=True)
        calls = [chat() | {"response": body} for body in stored(tmp_path / "out", "bodies")["raw_response"]]
    again = ja.read(calls)
    assert again["messages"].filter(side="response").collect()["content"].to_list() == [REDACTED] * 5
    arguments = again["tool_calls"].collect()["arguments"]
    assert list(map(json.loads, arguments)) == [{"to": "[EMAIL]", "card": "[CARD]"}] * 10


def test_the_streams_of_other_providers():
    def events(*all_events):
        return "".join(f"event: x\ndata: {json.dumps(event)}\n\n" for event in all_events)

    parts = pieces(SENTENCE, 7)
    anthropic = [{"type": "content_block_delta", "index": 0, "delta": {"text": part}} for part in parts]
    responses = [{"type": "response.output_text.delta", "output_index": 0, "delta": part} for part in parts]
    gemini = [{"candidates": [{"content": {"parts": [{"text": part}]}}]} for part in parts]
    chunks = [{"choices": [{"index": 0, "delta": {"content": part}}]} for part in parts]
    streams = [events(*anthropic), events(*responses), events(*gemini).replace(": {", ":  {")]
    for text in redact(*streams, json.dumps(gemini, indent=1), json.dumps(chunks)):
        assert "".join(re.findall(r'"(?:text|delta|content)": "([^"]*)"', text)) == REDACTED


def test_log_probabilities_do_not_spell_the_answer_out():
    tokens = [
        {"token": piece, "logprob": -1, "bytes": list(piece.encode())} for piece in ("pat", "@example.org")
    ]
    (text,) = redact(json.dumps({"content": "pat@example.org", "logprobs": {"content": tokens}}))
    assert json.loads(text)["logprobs"]["content"] == [{"token": "", "logprob": -1, "bytes": []}] * 2


def personal_log(path):
    said = {"role": "assistant", "content": SENTENCE}
    first = chat(SENTENCE, answer=said, metadata={"ip": "192.0.2.17"}) | {
        "note": "GB82 WEST 1234 5698 7654 32"
    }
    history = [*first["request"]["messages"], said, {"role": "user", "content": "Thanks"}]
    other = chat(SENTENCE.replace("pat@", "sam@"), answer=said, metadata={"ip": "192.0.2.17"})
    write(
        path,
        [
            first,
            chat(messages=history),
            first,
            other,
            "x" * 44 + " pat@example.org",
            chat(date="pat@example.org"),
        ],
    )
    with path.open("ab") as file:
        file.write(b'{"request": "\xff pat@example.org"}\n')
    return path


@pytest.mark.parametrize("to", ["parquet", "csv", "jsonl", "finetune"])
def test_no_detail_is_left_in_any_kind_of_export(cli, tmp_path, to):
    result = cli(
        "export", personal_log(tmp_path / "log.jsonl"), "-o", tmp_path / "out" / "x", "--to", to, "--redact"
    )
    assert result.code == 0 and re.search(r"redacted \d+ email addresses, \d+ phone numbers", result.err)
    text = all_text(tmp_path / "out")
    assert REDACTED in text and not re.search(r"pat@|sam@|7946|4111|192\.0|WEST|cGF0|BwYXR|IHBhd", text)


def test_each_place_in_the_log_counts_once(tmp_path):
    with pytest.warns(
        UserWarning,
        match="redacted 2 email addresses, 2 phone numbers, 2 card numbers, 0 IBANs, 1 IP address and",
    ):
        calls = [chat(SENTENCE, answer={"content": SENTENCE}, metadata={"ip": "192.0.2.17"})]
        ja.read(calls).write_parquet(tmp_path / "out", redact=True)


def test_counts_costs_threads_and_repeats_stay(tmp_path):
    logs = ja.read(personal_log(tmp_path / "log.jsonl"), EXTRACT)
    for name in ("plain", "redacted"):
        logs.write_parquet(tmp_path / name, prices=PRICES, redact=name == "redacted")
    for table in ("requests", "daily_usage"):
        plain, redacted = (
            stored(tmp_path / name, table).select(pl.exclude(pl.String)) for name in ("plain", "redacted")
        )
        assert plain.equals(redacted)
    threads = ja.read(tmp_path / "redacted")["requests"].collect()["thread"]
    assert threads.head(4).to_list() == [1, 1, 1, 4]


@pytest.mark.parametrize("logs", [GOLD, log("3gram.wr"), SAMPLES / "lm-eval", SAMPLES / "batch"])
def test_logs_without_details_stay_as_they_are(tmp_path, logs):
    dataset = ja.read(logs)
    dataset.write_parquet(tmp_path / "out", redact=True)
    assert all(stored(tmp_path / "out", name).equals(dataset[name].collect()) for name in dataset.tables)


@pytest.mark.parametrize("chunk", [200, 1 << 20])
def test_tokens_that_spell_a_detail_and_users_named_by_one(tmp_path, chunk_size, chunk):
    chunk_size(chunk)
    words = [(0, "Mail"), (5, "pat"), (8, "@"), (9, "example"), (16, "."), (17, "org"), (21, "now")]
    rows = [
        token(at, word, user, completions=[[word, "the"]]) | {"character": start}
        for user in ("ann@example.com", "bob@example.com")
        for at, (start, word) in enumerate(words)
    ]
    run = ja.read(write(tmp_path / "run.jsonl", rows))
    run.write_parquet(tmp_path / "out" / "store", redact=True)
    with pytest.warns(UserWarning, match="redacted 16 email"):
        run.write_jsonl(tmp_path / "out" / "copy.jsonl", redact=True)
    assert "example" not in all_text(tmp_path / "out")
    for name in ("store", "copy.jsonl"):
        tokens = ja.read(tmp_path / "out" / name)["tokens"].collect()
        assert tokens["target"].to_list() == ["Mail", *["[EMAIL]"] * 5, "now"] * 2
        assert tokens["user_id"].n_unique() == 2 and tokens["rank"].to_list() == [1] * 14


def test_records_under_a_schema_and_their_summary(tmp_path):
    rows = [
        {"to": "pat@example.org", "cc": ["sam@example.org"], "other": value}
        for value in (4111111111111111, "x")
    ]
    ja.read(rows, schema="infer").write_parquet(tmp_path / "out", redact=True)
    assert (
        "example" not in all_text(tmp_path) and stored(tmp_path / "out", "records")["other"][0] == '"[CARD]"'
    )
    with pytest.raises(ja.UsageError, match="names a column"):
        ja.read([{"pat@example.org": 1}], schema="infer").write_parquet(tmp_path / "keys", redact=True)


def test_an_append_keeps_the_setting(tmp_path):
    store, path = (
        tmp_path / "disk" / "store",
        write(tmp_path / "a.jsonl", [chat(SENTENCE), chat(SENTENCE, "2026-03-02")]),
    )
    whole = path.read_bytes()
    path.write_bytes(whole[:-100])
    ja.append(path, folder=store, redact=True)
    path.write_bytes(whole)
    assert ja.append(path, folder=store).notes[-1].startswith("redacted 1 email address,")
    (twin := tmp_path / "a.json").write_text(json.dumps(rows_of(path)))
    assert not ja.append(path, twin, folder=store).changed
    ja.append([chat(0), chat(SENTENCE)], folder=store)
    assert stored(store, "requests")["is_repeat"].to_list() == [False, False, False, True]
    assert "example" not in all_text(store.parent) and ja.read(store).rejected == 0


def test_a_late_result_meets_an_id_that_was_redacted(tmp_path):
    ids, store = ["pat@example.org", "sam@example.org"], tmp_path / "store"
    ja.append(write(tmp_path / "input.jsonl", map(line, ids)), folder=store, redact=True)
    ja.append(write(tmp_path / "output.jsonl", [result(ids[1], SENTENCE)]), folder=store)
    assert stored(store, "requests")["answered"].to_list() == [False, True] and "example" not in all_text(
        store
    )


def test_what_an_append_cannot_store_or_make_good(tmp_path):
    calls, where = [chat(metadata={"to": "pat@example.org"})], "metadata.to = 'pat@example.org'"
    ja.append(calls, folder=tmp_path / "store", redact=True, where=where)
    assert "example" not in all_text(tmp_path) and stored(tmp_path / "store", "requests").height == 1
    with pytest.raises(ja.UsageError, match="give where= again"):
        ja.append([chat(1)], folder=tmp_path / "store")
    facts = pl.DataFrame({"metadata.to": ["pat@example.org"], "plan": ["free"]})
    with pytest.raises(ja.UsageError, match="has personal details"):
        ja.append(calls, folder=tmp_path / "joined", redact=True, join=facts)
    ja.append(calls, folder=tmp_path / "plain")
    with pytest.raises(ja.UsageError, match="made without redact=True"):
        ja.append([chat(1)], folder=tmp_path / "plain", redact=True)
    ja.read(tmp_path / "plain").write_parquet(tmp_path / "again", redact=True)
    ja.append(calls, [chat(SENTENCE)], folder=tmp_path / "again")
    assert (
        "example" not in all_text(tmp_path / "again") and stored(tmp_path / "again", "requests").height == 2
    )


def test_what_comes_with_a_redacted_export_is_redacted_too(tmp_path):
    ja.append([chat(0)], folder=tmp_path / "store", redact=True)
    ja.read(tmp_path / "store", [chat(SENTENCE)]).write_parquet(tmp_path / "both")
    assert "example" not in all_text(tmp_path / "both")


def test_a_prune_says_that_a_redacted_value_cannot_be_found(tmp_path):
    ja.append(
        [token(user="pat@example.org"), token(user="sam@example.org")], folder=tmp_path / "store", redact=True
    )
    with pytest.raises(ja.UsageError, match="is redacted") as refusal:
        ja.prune(tmp_path / "store", where="user = 'pat@example.org'")
    marker = str(refusal.value).rpartition("it reads ")[2]
    assert ja.prune(tmp_path / "store", where=f"user = {marker}").records.rows() == [("lmchallenge", 1, 1)]


def test_a_new_key_that_is_a_detail_gets_no_column_and_a_column_of_cards_a_note(tmp_path):
    ja.append([{"seen": {"a": 1}}], folder=tmp_path / "store", schema="infer", redact=True)
    done = ja.append([{"seen": {"pat@example.org": 1}, "card": 4111111111111111}], folder=tmp_path / "store")
    assert "example" not in all_text(tmp_path) and "records.card seems to hold card numbers" in done.notes[1]
