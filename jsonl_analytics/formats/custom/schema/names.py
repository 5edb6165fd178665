"""Names the columns and child tables of a layout."""

from collections.abc import Collection, Iterator
from itertools import count

from jsonl_analytics.formats.custom.layout import OUR_NAMES, Node
from jsonl_analytics.tables.naming import column_name

_OURS_IN_A_CHILD_TABLE = ("record", "position", "extra")
# A table's name is also a folder's.
_LONGEST_NAME_BYTES = 200


def name_columns(root: Node, main: str) -> None:
    ends = list(_with_joined_keys(root, ()))
    _name([(node, keys) for node, keys in ends if not node.item], OUR_NAMES)
    lists = [(node, f"{main}__{keys}") for node, keys in ends if node.item]
    _name(lists, ())
    for item in (node.item for node, _ in lists if node.item):
        if item.holds == "object":
            _name(list(_with_joined_keys(item, ())), _OURS_IN_A_CHILD_TABLE)
        else:
            item.name = "value"


def _with_joined_keys(node: Node, keys: tuple[str, ...]) -> Iterator[tuple[Node, str]]:
    if node.holds != "object":
        yield node, "__".join(keys)
    for key, inner in node.keys.items():
        yield from _with_joined_keys(inner, (*keys, key))


def _name(nodes: list[tuple[Node, str]], ours: Collection[str]) -> None:
    """A key that needs no change keeps its name, whatever comes before it."""
    wanted = []
    for node, keys in nodes:
        name = column_name(keys).encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")
        wanted.append((node, f"{name}_" if name in ours else name))
    taken, all_wanted = set(ours), {name for _, name in wanted}
    unchanged = [(node, name) for node, name in wanted if node.path == name]
    for node, name in unchanged + [(node, name) for node, name in wanted if node.path != name]:
        if name in taken:
            numbered = (f"{name}_{number}" for number in count(2))
            node.name = next(own for own in numbered if own not in taken and own not in all_wanted)
        else:
            node.name = name
        taken.add(node.name)
