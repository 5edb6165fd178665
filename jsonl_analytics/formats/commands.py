"""Which formats each command looks for in a folder that holds several, the likeliest first.

The command line reads this module, so it imports no format.
"""

COMPARED = ("lmchallenge", "lean")
COMPARED_BY_KEYS = ("custom",)
TRAFFIC = ("mistral", "batch")
LABELS = "lean"
ANSWERS = ("lean-verdicts", "batch")
SHOWN = ("lmchallenge", *TRAFFIC, LABELS)

NAMES_IN_HELP = "lmchallenge, lean, lean-verdicts, mistral or batch"

MODULES = {
    "lmchallenge": "lmchallenge",
    "mistral": "mistral",
    "batch": "mistral",
    "lean": "lean",
    "custom": "custom",
}
"""Each format has its analyses in this public module."""


MESSAGE_TABLES = ("messages", "tool_calls")
"""`show` and `score` need these optional tables."""
FINETUNE_TABLES = ("bodies",)
