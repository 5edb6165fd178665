"""Which formats each command looks for in a folder that holds several, the likeliest first.

The command line reads this module, so it imports no format.
"""

COMPARED_BY_KEYS = ("custom",)
TRAFFIC = ("mistral", "batch")
COMPARED = ("lmchallenge", "lean", "lm-eval", *TRAFFIC)
PERIODS = {"day": "1d", "week": "1w", "month": "1mo"}
"""For API traffic, `--runs` takes one of these even without a baseline. Each has its length for Polars."""
LABELS = "lean"
ANSWERS = ("lean-verdicts", "batch")
SHOWN = ("lmchallenge", *TRAFFIC, LABELS, "lm-eval")

NAMES_IN_HELP = "lmchallenge, lean, lean-verdicts, mistral, batch or lm-eval"

MODULES = {
    "lmchallenge": "lmchallenge",
    "mistral": "mistral",
    "batch": "mistral",
    "lean": "lean",
    "lm-eval": "lm_eval",
    "custom": "custom",
}
"""Each format has its analyses in this public module."""


MESSAGE_TABLES = ("messages", "tool_calls", "responses")
"""`show` and `score` need these optional tables."""
FINETUNE_TABLES = ("bodies",)
