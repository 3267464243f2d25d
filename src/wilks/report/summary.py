"""A fit's summary, for a terminal or a notebook."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from wilks.report.grid import TextGrid, escape_control_characters
from wilks.report.html import render_template
from wilks.report.table import Exportable, Table
from wilks.report.text import build_grid, format_bullets, is_corrected

COMPONENT_COLUMNS = ["group", "term", "estimate", "lower", "upper"]


@dataclass(frozen=True, repr=False)
class Summary(Exportable):
    """What `Fit.summary` returns. Print it, let a notebook show it, or export its table.

    Examples
    --------
    >>> import wilks
    >>> fit = wilks.fit("log(Ozone) ~ Wind + s(Temp)", wilks.datasets.airquality())
    >>> print(fit.summary().to_latex().splitlines()[0])
    \\begin{tabular}{lrrrrrr}
    """

    title: str
    facts: Mapping[str, str]
    table: pd.DataFrame
    curves: Mapping[str, Mapping[str, float]]
    notices: Sequence[str]
    variance_components: pd.DataFrame | None = None

    def __repr__(self) -> str:
        label_width = max(map(len, self.facts)) + 2
        fields = [f"{name + ':':{label_width}}{text}" for name, text in self.facts.items()]
        parts = ["\n".join(map(escape_control_characters, [" ".join(self.title.split()), *fields]))]
        parts += [grid.to_text() for grid in self.build_grids()]
        if self.notices:
            parts.append(format_bullets(self.notices))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        return render_template("cell.html", summary=self)

    @property
    def displayed_table(self) -> pd.DataFrame:
        """The table, with the column of the maximizer only if some estimate is corrected."""
        has_correction = any(map(is_corrected, self.table.to_dict("records")))
        return self.table if has_correction else self.table.drop(columns="uncorrected")

    def to_grid(self) -> TextGrid:
        return Table(self.displayed_table).to_grid()

    def build_grids(self) -> list[TextGrid]:
        """The parameters, the variance components and the curves, where there are any."""
        grids = self.to_grid(), build_grid(self._list_components()), build_grid(self.curves)
        return [grid for grid in grids if grid.rows]

    def _list_components(self) -> dict[str, dict[str, float]]:
        """The rows of `variance_components` by label, unless they have no limits to add."""
        table, rows = self.variance_components, {}
        if table is None or table["upper"].isna().all():
            return {}
        for group, term, *values in table.itertuples(index=False):
            label = f"sd({term} | {group})" if term else "sd(Residual)"
            label = f"{term[:-1]} | {group})" if term.startswith("cor(") else label
            rows[label] = dict(zip(COMPONENT_COLUMNS[2:], values, strict=True))
        return rows
