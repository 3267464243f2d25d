"""``--where``: the rows for which a condition holds."""

from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from wilks.cli.reading import FileTable
from wilks.cli.referenced_columns import find_referenced_columns
from wilks.errors import DataError, OptionError, suggest_name
from wilks.formula.expression import Expression, parse_expression
from wilks.formula.reading import find_true_rows
from wilks.formula.tokens import scan_tokens
from wilks.partitions.parquet import ParquetSource


def select_rows(table: FileTable, conditions: list[str]) -> np.ndarray | slice:
    """The positions of the rows that meet every condition.

    Each condition converts the cells anew, since it may use as numbers what the model uses as
    labels. As in R, a missing value may leave a condition undecided.
    """
    selected: Any = slice(None)
    for text in conditions:
        data = table.convert(find_referenced_columns(text)).iloc[selected]
        condition = parse_expression(_quote_labels(text, table.settings.factor))
        selected = _filter_rows(condition, None, data).index.to_numpy() - 1
        _require_rows(len(selected), text)
    return selected


def filter_parquet(
    files: ParquetSource, conditions: list[str], missing: Collection[str]
) -> ParquetSource:
    """Likewise for files that are streamed. Each condition costs a pass over its columns."""
    for text in conditions:
        condition = parse_expression(text)
        _require_columns(condition, files.names)
        files.filter_rows(condition.names, partial(_filter_rows, condition, tuple(missing)))
        _require_rows(files.total_rows, text)
    return files


def _quote_labels(text: str, factors: Collection[str]) -> str:
    """Quote the numbers that follow a column of labels, where 1.10 is not 1.1."""
    pieces, name = [""], ""
    for token in scan_tokens(text):
        if token.kind in ("name", "quoted") and token.text != "c":
            name = token.text.strip("`")
        is_label = token.kind == "number" and name in factors and pieces[-1] != "-"
        pieces.append(f"'{token.text.removesuffix('L')}'" if is_label else token.text)
    return " ".join(pieces) if factors else text


def _require_rows(count: int, text: str) -> None:
    if not count:
        raise DataError(f"No row is left after --where '{text}'. Check its values.")


def _require_columns(condition: Expression, names: Collection[str]) -> None:
    if absent := [name for name in condition.names if name not in names]:
        raise OptionError(
            f"--where: there is no column '{absent[0]}'. {suggest_name(absent[0], names)} A label "
            "needs quotation marks, as in --where \"site == 'north'\"."
        )


def _filter_rows(condition: Expression, missing: Any, table: pd.DataFrame) -> pd.DataFrame:
    """The rows of ``table`` in which ``condition`` is known to be true."""
    _require_columns(condition, table.columns)
    return table.iloc[find_true_rows(condition, table, missing, "--where")]
