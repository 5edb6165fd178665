"""Works out LM Challenge's fingerprint of the text, and random draws from the same hashes.

The fingerprint is a sum over tokens of a hash that is linear in the message's hash, the token's number and
the word's hash. So it follows from sums by message and by word, without hashing every row. All the
arithmetic wraps at 2**32.
"""

import hashlib
from functools import lru_cache

import polars as pl

_COMBINE, _INTEGER, _NULL = 48677, 50123, 49307
_GOLDEN = 2654435761


def message_terms(messages: pl.DataFrame, count: str, number_sum: str) -> pl.Series:
    """Give what each message adds, from the columns that count its tokens and sum their numbers."""
    return _combined(_message_hashes(messages) * _wrapped(messages[count]), messages[number_sum]) * _COMBINE


def word_terms(words: pl.DataFrame, count: str) -> pl.Series:
    return _string_hashes(words["target"]) * _wrapped(words[count])


def printed(total: pl.Series) -> pl.Series:
    return pl.Series([f"{value % 2**32:08x}" for value in total.fill_null(0)], dtype=pl.String)


def message_draws(rows: pl.DataFrame) -> pl.Series:
    """Give each row's message a number from 0 to 1 that is as good as random, and the same in every run."""
    return _scrambled(_message_hashes(rows))


def token_draws(rows: pl.DataFrame) -> pl.Series:
    return _scrambled(_combined(_message_hashes(rows), rows["token"]))


def _scrambled(values: pl.Series) -> pl.Series:
    values = values * _GOLDEN
    return (values ^ (values // 2**15)) * _GOLDEN / 2**32


def _message_hashes(rows: pl.DataFrame) -> pl.Series:
    users = rows["user_id"]
    stretches = users.rle().struct.unnest()  # Far fewer than rows, as a log goes user by user.
    return _combined(_string_hashes(stretches["value"]).gather(users.rle_id()), rows["message"])


def _string_hashes(texts: pl.Series) -> pl.Series:
    distinct = texts.unique().drop_nulls()
    hashes = pl.Series(list(map(_string_hash, distinct.to_list())), dtype=pl.UInt32)
    return texts.replace_strict(distinct, hashes, default=_NULL, return_dtype=pl.UInt32)


@lru_cache(maxsize=1 << 18)
def _string_hash(text: str) -> int:
    return int.from_bytes(hashlib.md5(text.encode(), usedforsecurity=False).digest()[:4], "little")


def _combined(so_far: pl.Series, numbers: pl.Series) -> pl.Series:
    return so_far * _COMBINE + _wrapped(numbers) * _INTEGER


def _wrapped(numbers: pl.Series) -> pl.Series:
    return numbers.cast(pl.UInt32, wrap_numerical=True)
