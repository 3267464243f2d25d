"""Several fits side by side."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from wilks.options import format_level
from wilks.report.grid import CORRECTION_MARK, TextGrid, escape_control_characters
from wilks.report.html import render_template
from wilks.report.table import Exportable
from wilks.report.text import CORRECTION_NOTE, format_cell, is_corrected

UNCERTAINTY_FORMATS = {
    "interval": "[{lower}, {upper}]",
    "std_error": "({std_error})",
    "p_value": "({p_value})",
}


@dataclass(frozen=True, repr=False)
class Comparison(Exportable):
    """What `wilks.compare` returns. Print it, let a notebook show it, or export it.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each target, and under each fit's name the columns of `Fit.table`.
    titles : dict
        Each fit's formula, by its name.
    facts : dict
        For each fit, the lines at the foot of its column.
    show : str
        What stands beneath each estimate.
    method : str
        The method and covariance asked for; empty for each fit's default.
    """

    table: pd.DataFrame
    titles: Mapping[str, str]
    facts: Mapping[str, Mapping[str, str]]
    show: str
    alpha: float
    method: str
    decimals: int | None

    def __repr__(self) -> str:
        notes = map(escape_control_characters, self.notes)
        return "\n".join([self.to_grid().to_text(), "", *notes])

    def _repr_html_(self) -> str:
        return render_template("cell.html", grid=self.to_grid(), notes=self.notes)

    @property
    def notes(self) -> list[str]:
        """What the columns and the brackets are."""
        uncertainty = {
            "interval": f"{format_level(self.alpha)} intervals in brackets",
            "std_error": "Standard errors in parentheses",
            "p_value": "p-values in parentheses",
        }
        legend = uncertainty[self.show] + (f" ({self.method})." if self.method else ".")
        return [*(f"{name}: {title}" for name, title in self.titles.items()), legend]

    def to_grid(self) -> TextGrid:
        rows, note = [], ""
        tables = [self.table[name].to_dict("index") for name in self.titles]
        for target in self.table.index:
            cells = [self._format_cells(table[target]) for table in tables]
            estimates, uncertainty, maximizers = zip(*cells, strict=True)
            rows += [[target, *estimates], ["", *uncertainty]]
            if any(maximizers):
                rows.append(["  uncorrected", *maximizers])
                note = CORRECTION_NOTE
        footer_labels = dict.fromkeys(label for fields in self.facts.values() for label in fields)
        for label in footer_labels:
            rows.append([label, *(fields.get(label, "") for fields in self.facts.values())])
        return TextGrid(["", *self.titles], rows, footer=len(footer_labels), note=note)

    def _format_cells(self, row: Mapping[str, float]) -> tuple[str, str, str]:
        """Return the estimate, its uncertainty, and the maximizer if that differs."""
        if pd.isna(row["estimate"]):
            return "", "", ""
        texts = {column: format_cell(column, row, self.decimals) for column in row}
        uncertainty = UNCERTAINTY_FORMATS[self.show].format_map(texts)
        if is_corrected(row):
            return texts["estimate"] + CORRECTION_MARK, uncertainty, texts["uncorrected"]
        return texts["estimate"], uncertainty, ""
