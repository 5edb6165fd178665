"""Which formats each command looks for in a folder that holds several, the likeliest first.

The command line reads this module, so it imports no format.
"""

COMPARED = ("lmchallenge", "lean")
COMPARED_BY_KEYS = ("custom",)
TRAFFIC = ("mistral", "batch")
LABELS = "lean"
ANSWERS = ("lean-verdicts", "batch")
SHOWN = ("lmchallenge", *TRAFFIC, LABELS)

MODULES = {
    "lmchallenge": "lmchallenge",
    "mistral": "mistral",
    "batch": "mistral",
    "lean": "lean",
    "custom": "custom",
}
"""Each format has its analyses in this public module."""
