"""A file's cells, which each use of a column converts in its own way."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from wilks.cli.options import ReadOptions
from wilks.cli.reading import notation
from wilks.cli.reading.columns import TextConverter, parse_missing_codes
from wilks.cli.reading.statistical import ValueLabels, apply_value_labels, validate_labelled_numbers
from wilks.cli.referenced_columns import ReferencedColumns
from wilks.errors import OptionError, suggest_name, warn_user
from wilks.formula.factor import format_level_label

type NaMeaning = Literal["missing", "label", "ambiguous"]


@dataclass(frozen=True, eq=False)
class FileTable:
    """The cells as the file holds them, indexed by line: text, or a format's own types.

    Attributes
    ----------
    used
        Every column that the command uses.
    unread_names
        The columns that were not loaded, which a misspelt name is compared with.
    na_meaning
        What the text NA is in a column of labels.
    """

    cells: pd.DataFrame
    used: ReferencedColumns
    settings: ReadOptions
    unread_names: Sequence[str] = ()
    separator: str | None = None
    na_meaning: NaMeaning = "ambiguous"
    value_labels: Mapping[str, ValueLabels] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [name for name in dict.fromkeys([*self.unread_names, *self.cells]) if name]

    @property
    def lines(self) -> Any:
        """Each row's line, or None if the format has no lines."""
        return None if self.unread_names else self.cells.index

    def require_columns(self, option: str, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.names:
                hint = suggest_name(name, self.names)
                raise OptionError(f"{option}: there is no column '{name}'. {hint}")

    def convert(self, used: ReferencedColumns) -> pd.DataFrame:
        """The columns in `used` with their types, and rows numbered from 1.

        Other columns are not validated. They stay for name suggestions, and keep their
        cells only if they may hold the label of a totals row.
        """
        empty = pd.Categorical.from_codes(np.full(len(self.cells), -1, np.int8), [])
        columns = dict.fromkeys(self.names, empty)
        for position, (name, column) in enumerate(self.cells.items(), start=1):
            if name and name in used:
                columns[name] = self._convert_column(column, used)
            elif column.dtype.kind == "O" and not used.includes_all:
                outer_cells = map(str, [*column.iloc[:1], *column.iloc[-3:]])
                if any(map(notation.WORD.search, outer_cells)):
                    columns[name or f"(column {position})"] = column.array
        return pd.DataFrame(columns, pd.RangeIndex(1, len(self.cells) + 1), copy=False)

    def copy_verbatim(self, name: str) -> pd.Series:
        """A column for an output, with no conversion of its text."""
        column = self.cells[name].set_axis(range(1, len(self.cells) + 1))
        if name in self.value_labels:
            return apply_value_labels(column, self.value_labels[name]).astype(object)
        if column.dtype.kind == "f":
            return column.convert_dtypes()  # Stata, SPSS and SAS store identifiers as floats.
        return column.str.strip() if column.dtype == "str" else column

    @cached_property
    def _converter(self) -> TextConverter:
        head = self.cells.head(notation.SAMPLED_ROWS).select_dtypes("str")
        if self.separator in (",", None):  # There 1,2 in another column is likely to be a list.
            head = head.loc[:, [name in self.used for name in head]]
        marks = notation.find_decimal_marks(head.to_numpy(na_value="").ravel())
        decimal = self.settings.decimal or ("," if marks == {","} else ".")
        if decimal == "," and self.settings.decimal is None:
            warn_user("Numbers were read with a decimal comma. Choose the mark with --decimal.")
        # These separators are what spreadsheets write where the point separates thousands.
        is_doubtful = len(marks) > 1 or (not marks and self.separator in (";", "\t", "|"))
        is_doubtful &= self.settings.decimal is None
        numbers = notation.NumberFormat(decimal=decimal, thousands=self.settings.thousands)
        return TextConverter(self.settings, numbers, is_doubtful, self.na_meaning)

    def _convert_column(self, column: pd.Series, used: ReferencedColumns) -> Any:
        name, settings, converter = str(column.name), self.settings, self._converter
        role = used.roles.get(name, "value")
        labels = self.value_labels.get(name, {})
        codes = parse_missing_codes(converter.numbers, settings)
        if labels:
            column = column.mask(column.map(labels).isin(settings.missing))
        if column.dtype == "category":
            categories = column.cat.categories
            present = converter.drop_missing(pd.Series(categories.astype(str)), as_labels=True)
            return column.cat.set_categories(categories[present.index]).array
        if column.dtype.kind in "iuf" and codes:
            # The nullable type keeps long integers exact, and single precision alters -9.99.
            column = column if column.dtype.kind == "f" else column.convert_dtypes()
            column = column.mask(column.isin([*codes, *(np.float32(c) for c in codes if c % 1)]))
        is_text = pd.api.types.infer_dtype(column) == "string"
        if labels and name not in used.computed:
            column = column.mask(column.isin(["", *settings.missing])) if is_text else column
            is_factor = role in ("factor", "text", "label") or name in settings.factor
            if is_factor or column.dropna().isin(labels).all():
                return apply_value_labels(column, labels).array
        if is_text:
            return converter.convert(column.astype("str"), role)
        if name in settings.factor or (role == "text" and column.dtype.kind in "iuf"):
            return column.astype("category").cat.rename_categories(format_level_label).array
        if labels and role != "factor":
            validate_labelled_numbers(column, labels, settings)
        return column.array
