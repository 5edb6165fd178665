"""The lines of made-up batch jobs."""

from support import chat


def line(id, text="Hi"):
    return {"custom_id": id, "body": {"model": "m", "messages": [{"role": "user", "content": text}]}}


def result(id, text="Hello", status=200):
    body = chat(answer={"role": "assistant", "content": text})["response"] | {
        "created": 1772366400,
        "id": text,
    }
    return {
        "custom_id": id,
        "response": {"status_code": status, "body": body if status == 200 else {}},
        "error": None,
    }


def exchanges(logs):
    by_record = logs["messages"].group_by("record", maintain_order=True).agg("content").collect()
    return sorted(map(tuple, by_record["content"]))
