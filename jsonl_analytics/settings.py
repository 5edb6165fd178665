"""How an option is declared, and `Settings`: the options in force, from the API's edge to the manifest.

The command line builds its flags from the declarations, so this module imports nothing heavy.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, runtime_checkable

from jsonl_analytics.errors import UsageError

T = TypeVar("T")

LEFT_OUT = "(left out)"
"""These words stand for a value that spells out text which an output must not have."""
CHOOSING, READING = "Choosing and grouping records", "Reading"


@dataclass(frozen=True)
class Option(Generic[T]):
    """An option is something that a user can ask for: `name=` in Python, and `--name` on the command line."""

    name: str
    noun: str
    """Messages call it this."""
    help: str = ""
    _: KW_ONLY
    value_type: type = str
    """One value on the command line has this type. `bool` makes it a flag."""
    metavar: str | None = None
    least: int | None = None
    is_repeatable: bool = False
    heading: str = CHOOSING
    """`--help` lists it under this heading."""
    commands: Collection[str] = ("report", "export", "show", "sql")
    is_for_reading: bool = True
    """If so, `read` takes it and an export stores it. If not, the function of each command takes it."""
    changes_rows: bool = True
    """If so, it is built into an export's rows. If not, it is applied again when the export is read."""
    is_text: bool = False
    """If so, its value can spell out users' text, and an output for sharing leaves the value out."""
    usual: T | None = None
    """This value holds without the option."""
    ignores_case: bool = False
    invalidates: Collection[str] = ()
    """A new value changes what these other options mean."""
    needs_tables: Collection[str] = ()

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    def is_same(self, one: Any, other: Any) -> bool:
        if self.ignores_case:
            return str(one).lower() == str(other).lower()
        if self.is_repeatable and self.value_type is str:
            return sorted(one or ()) == sorted(other or ())
        return bool(one == other)


MERGE = Option[bool](
    "merge",
    "pooling",
    "Pool files, as shards of one run.",
    value_type=bool,
    heading=READING,
    commands=("report", "validate", "export", "compare", "show", "sql"),
)
SCHEMA = Option[str]("schema", "a schema", commands=(), is_for_reading=False, changes_rows=False)
"""Settings hold only its words, as an export stores the schema itself."""
REDACT = Option[bool]("redact", "redaction", value_type=bool, commands=(), is_for_reading=False)
"""Each writer takes it as an argument. An export's settings have it, so that its appends are redacted too."""
JOIN = Option[list[Any]](
    "join",
    "a table of facts",
    "Add facts from a CSV, JSONL or Parquet table whose first column is the key.",
    value_type=Path,
    metavar="FILE",
    is_repeatable=True,
    commands=("report", "export", "compare", "show", "score", "sql"),
)
WHERE = Option[list[Any]](
    "where",
    "a condition",
    "Count only records that meet this condition. Repeat for 'and'.",
    metavar="SQL",
    is_repeatable=True,
    commands=JOIN.commands,
    is_text=True,
)


class Setting(NamedTuple):
    option: Option[Any]
    words: str
    """The foot of a report and the manifest give these."""
    value: Any = None
    """None if only the words are known, so that it cannot be applied to more logs."""


@dataclass(frozen=True)
class Settings:
    """These are the options in force, in the order in which they were set."""

    by_name: Mapping[str, Setting] = field(default_factory=dict)

    @classmethod
    def of(cls, settings: Iterable[Setting]) -> "Settings":
        """A later setting of an option takes the place of an earlier one."""
        return cls({setting.option.name: setting for setting in settings})

    @classmethod
    def of_manifest(
        cls, options: Mapping[str, Option[Any]], words: Mapping[str, str], values: Mapping[str, Any]
    ) -> "Settings":
        return cls.of(
            Setting(options[name], words[name], values.get(name)) for name in words if name in options
        )

    def __iter__(self) -> Iterator[Setting]:
        return iter(self.by_name.values())

    def __contains__(self, option: Option[Any]) -> bool:
        return option.name in self.by_name

    def get(self, option: Option[T]) -> T | None:
        value: T | None = self.by_name[option.name].value if option in self else None
        return value

    def with_setting(self, setting: Setting) -> "Settings":
        return Settings.of([*self, setting])

    def with_value(self, option: Option[Any], value: Any) -> "Settings":
        """A list adds to the option's earlier values. Any other value replaces them."""
        if not isinstance(value, list):
            return self.with_setting(Setting(option, _in_words(value), value))
        earlier = self.by_name.get(option.name, Setting(option, ""))
        terms = [str(term) for term in (earlier.words, *value) if str(term)]
        if len(terms) > 1:
            terms = [f"({term})" if " or " in term.lower() else term for term in terms]
        return self.with_setting(Setting(option, " and ".join(terms), [*(earlier.value or ()), *value]))

    def without_values(self, names: Collection[str]) -> "Settings":
        return Settings.of(
            setting._replace(value=None) if setting.option.name in names else setting for setting in self
        )

    def without_conditions(self, is_private: Callable[[str], bool]) -> "Settings":
        """Forget each condition whose words are private. An append must then be given it again."""
        return Settings.of(
            Setting(setting.option, LEFT_OUT)
            if setting.option.is_text and is_private(setting.words)
            else setting
            for setting in self
        )

    def forgotten_conditions(self) -> list[Option[Any]]:
        return [option for option, words, _ in self if words == LEFT_OUT]

    def in_words(self, has_text: bool = True) -> dict[str, str]:
        if has_text:
            return {option.name: words for option, words, _ in self}
        shareable = {option.name: LEFT_OUT if option.is_text else words for option, words, _ in self}
        return shareable | {"text": "left out"}

    def as_json(self) -> dict[str, Any]:
        """Give the values that a manifest stores for the next append."""
        return {
            option.name: _as_json(value)
            for option, _, value in self
            if option.is_for_reading and value is not None
        }


@runtime_checkable
class _HasJsonForm(Protocol):
    def as_json(self) -> Any: ...


def _as_json(value: Any) -> Any:
    if isinstance(value, _HasJsonForm):
        return value.as_json()
    if isinstance(value, list):
        items = list(map(_as_json, value))
        return [item for at, item in enumerate(items) if item not in items[:at]]
    return value if isinstance(value, int | float | dict) else str(value)


def _in_words(value: object) -> str:
    if value is True:
        return "yes"
    return "a frame" if hasattr(type(value), "columns") else str(value)


def strings_of(option: str, argument: str | Iterable[str] | None) -> list[str]:
    """Give an argument as a list, where one string may stand for it."""
    if argument is None or isinstance(argument, str):
        return [] if argument is None else [argument]
    is_a_list = isinstance(argument, Iterable) and not isinstance(argument, Mapping)
    items = list(argument) if is_a_list else []
    if not is_a_list or not all(isinstance(item, str) for item in items):
        raise UsageError(f"{option}= takes a string or a list of strings, and got {argument!r}")
    return items
