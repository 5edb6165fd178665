"""The exceptions. Bad rows are never exceptions: they are data, in `issues`."""

import re

_SWITCHES = (
    "answered-only|append|common|drop-repeats|merge|overwrite|redact|rejects|single-label|strict|worst"
)
_WITH_A_VALUE = (
    "allow|by|challenge|fail-if-worse|fail-if|format|higher-is-better|holdout|item|join|keep|lower-is-better|"
    "macro|max-rejected|model|on|pass-at|prices|rank-by|runs|schema|select|since|tz|until|where"
)
# After a flag, these words go on with the sentence, and are no value.
_PROSE = "again|and|can|does|goes|left|needs|or|picks|reads|takes|that|to"
_VALUE = rf"(?!(?:{_PROSE})\b)"
_FLAG_WITH_ITS_ARGUMENT = re.compile(rf"(?:^|(?<=: ))--({_WITH_A_VALUE}) {_VALUE}(.+?)(?=: )", re.DOTALL)
_FLAG = re.compile(
    rf"""(?<![^\s(])--(?:(?P<switch>{_SWITCHES}|no-text)(?![\w-])
    |(?P<name>{_WITH_A_VALUE})(?![\w-])(?:\ (?!a\ ){_VALUE}(?P<value>"[^"]*"|[^\s,;)]+))?)""",
    re.VERBOSE,
)


def _with_keywords(message: str) -> str:
    """Turn `--schema infer` into `schema="infer"`, and `--merge` into `merge=True`."""

    def keyword(name: str, value: str | None) -> str:
        if value is not None and not (value.isdigit() or value.startswith('"')):
            value = f'"{value}"'
        return f"{name.replace('-', '_')}={value or ''}"

    def in_prose(flag: re.Match[str]) -> str:
        if flag["switch"]:
            return "text=False" if flag["switch"] == "no-text" else f"{keyword(flag['switch'], None)}True"
        return keyword(flag["name"], flag["value"])

    message = _FLAG_WITH_ITS_ARGUMENT.sub(lambda flag: keyword(flag[1], flag[2]), message, count=1)
    return _FLAG.sub(in_prose, message)


class Error(Exception):
    """The base of every error that this package raises on purpose. Its message is one line for the user."""

    @property
    def for_command_line(self) -> str:
        """The message with flags such as `--merge`, where `str(error)` has keywords such as `merge=True`."""
        return ": ".join(map(str, self.args))

    def __str__(self) -> str:
        return _with_keywords(self.for_command_line)


class InputError(Error):
    """The input cannot be read at all."""


class OutputError(Error):
    """The output cannot be written, or writing it would destroy something."""


class UsageError(Error, ValueError):
    """An argument makes no sense for this data."""


class CheckError(Error):
    """The input failed a check that was asked for, so nothing was written. The command line exits with 1."""
