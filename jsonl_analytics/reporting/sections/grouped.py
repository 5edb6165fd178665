"""The table that `by=` adds to a report."""

from collections.abc import Mapping, Sequence

import polars as pl

from jsonl_analytics.analysis.grouping import Keys, listed
from jsonl_analytics.engine.corpus import Corpus
from jsonl_analytics.errors import UsageError
from jsonl_analytics.reporting.model import Options, Table


def grouped_table(
    corpus: Corpus,
    options: Options,
    aliases: Mapping[str, pl.Expr],
    frame: pl.DataFrame,
    shown: Sequence[str],
) -> Table:
    main = corpus.format.tables[corpus.format.main]
    keys = Keys.of(options.by, main.schema, aliases)
    used = (main.columns.get(name) for key in keys.expressions for name in key.meta.root_names())
    if not options.has_text and any(column and (column.is_text or column.is_identity) for column in used):
        raise UsageError("grouping by users or their text would show them; leave out --by or --no-text")
    names = [key if isinstance(key, str) else key.meta.output_name() for key in listed(options.by)]
    columns = [name for name in dict.fromkeys([*keys.labels, *shown]) if name in frame]
    return Table(f"by_{'_'.join(names)}", f"By {' and '.join(names)}", frame, columns=columns, rows=50)
