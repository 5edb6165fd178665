"""The limits on size, depth and memory.

Code reads each as `limits.NAME` when it needs it, so a test can lower one and send a small input down the
path of a large one.
"""

# What is held in memory at a time. No result depends on these.

CHUNK_BYTES = 8 << 20
"""A task decodes about this much text."""
MEMORY_BUDGET = 192 << 20
"""Tables beyond this many bytes wait in a temporary folder."""
BUCKET_ROWS = 200_000
"""A task pairs about this many rows of each run."""
ARRIVING_BYTES = 6 << 20
"""A task takes in about this much of the lines that move to it, as the results of a batch job do."""
UNMERGED_SUM_ROWS = 200_000
"""Partial sums are added up once they have this many rows."""
MESSAGES_IN_MEMORY = 100_000
"""The sums of further messages are put aside until the intervals need them."""
MAX_PROVEN_LINE_BYTES = 1 << 20
"""A longer line is parsed, and not matched with a regular expression."""
MIN_COLUMNAR_BYTES = 2 << 20
"""A smaller chunk of nested records is parsed row by row sooner than Arrow could be imported."""
MAX_PATTERN_STATES = 4000
"""A larger regular expression outgrows its engine's cache, and is many times slower than parsing."""
MAX_THREADS = 7
"""Each thread holds the rows of one task."""
MIN_BYTES_FOR_PROCESSES = 48 << 20
"""A smaller input is decoded sooner than worker processes could start."""

# Input past these limits is rejected or refused, with a message.

MAX_RECORD_BYTES = 256 << 20
MAX_RECORD_DEPTH = 200
MAX_COMPRESSION_LAYERS = 4
MAX_SPREADSHEET_BYTES = 256 << 20
MAX_FACT_TABLE_BYTES = 64 << 20
MAX_PRICE_TABLE_BYTES = 4 << 20
MAX_PRICE_LIST_BYTES = 32 << 20
MAX_SCHEMA_BYTES = 64 << 20
MAX_SQL_CHARACTERS = 1_000_000
MAX_RUNS_OF_A_FILE = 200
CLUSTER_TIMEOUT_SECONDS = 10

# Under a user's own schema, values past these limits stay JSON text.

MAX_COLUMNS = 1000
MAX_CHILD_TABLES = 50
MAX_COLUMN_DEPTH = 32
MAX_INFERRED_DEPTH = 12
MAX_INFERRED_KEYS_OF_A_RECORD = 1000
MAX_INFERRED_KEYS_OF_AN_OBJECT = 250
MAX_INFERRED_PROPERTIES = 5000
MAX_INFERRED_OPTIONAL_PATHS = 10_000

# Past these limits, a result comes from a sample.

MAX_FITTED_TOKENS = 40_000
MAX_PROFILED_ROWS = 100_000
MAX_PROFILED_CELLS = 5_000_000

MAX_CSV_ROWS = 1_048_575
"""Excel holds no more below the headings, so a longer table goes on in another file."""
