"""The labels that identify rows or clusters, and their removal from text that is to be shared."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import pandas as pd

from wilks.errors import UnsupportedError
from wilks.formula.expression import Expression
from wilks.model import Model
from wilks.problems.formula_model import FormulaModel
from wilks.problems.regression.quantile_levels import QuantileLevelsModel
from wilks.sampling.clusters import Clusters
from wilks.sampling.design import list_roles
from wilks.sampling.strata import Strata
from wilks.terms.linear import MAX_REPORTED_LEVELS
from wilks.terms.summands import ExpressionSummand, FactorMargin, Product, Summand


class Identifiers:
    """Labels with their pseudonyms, which count them from "#1" in the order of the levels.

    Attributes
    ----------
    columns : set of str
        The columns that hold such labels.
    """

    def __init__(self, exempt_names: Iterable[str] = ()) -> None:
        self.columns: set[str] = set()
        self._exempt_names = {*exempt_names}
        self._by_prefix: dict[str, dict[str, str]] = {"'": {}}

    def add_factor(
        self, levels: Sequence[str], variable: Expression | None = None, stems: Iterable[str] = ()
    ) -> None:
        """Add levels that occur as 'level', as variable = level, or as stem[level]."""
        pseudonyms = {level: f"#{number}" for number, level in enumerate(levels, 1)}
        prefixes = [stem + bracket for stem in stems for bracket in ("[", "[T.")]
        if variable is not None:
            self.columns.update(variable.names)
            prefixes.append(f"{variable} = ")
        self._by_prefix |= dict.fromkeys(prefixes, pseudonyms)
        self._by_prefix["'"] |= {k: v for k, v in pseudonyms.items() if k not in self._exempt_names}

    def redact_text(self, text: str) -> str:
        """``text`` with a pseudonym for each label, which may itself hold brackets and quotes."""
        for prefix, pseudonyms in self._by_prefix.items():
            suffix = "'" if prefix == "'" else ", |$" if prefix.endswith(" = ") else r"\]"
            start = 0
            while (start := text.find(prefix, start)) >= 0:
                start += len(prefix)
                ends = [match.start() for match in re.compile(suffix).finditer(text, start)]
                if end := max((end for end in ends if text[start:end] in pseudonyms), default=0):
                    text = text[:start] + pseudonyms[text[start:end]] + text[end:]
        return text


def find_identifiers(model: Model) -> Identifiers:
    """The labels of clusters, random effects, high-cardinality factors, and the row index."""
    if isinstance(model, QuantileLevelsModel):
        model = model.first_model
    if not isinstance(model, FormulaModel):
        return Identifiers()
    variables = (*model.formula.outcomes, *model.formula.predictors)
    identifiers = Identifiers([*model.problem.names, *(n for v in variables for n in v.names)])
    design = model.problem.sampling_design
    clusters = design.labels if isinstance(design, Clusters | Strata) else ()
    identifiers.add_factor(clusters)
    sources = model.specification.frame.get_contents().sources
    cluster_columns = {sources[role] for role in list_roles(sources, "cluster")}
    for stem, factor in _list_factors(model):
        matching = (d for d in model.dropped_levels if d.factor.names == factor.variable.names)
        levels = [*factor.levels, *(level for each in matching for level in each.limits)]
        if (
            factor.on_unknown_level == "zero"
            or len(levels) > MAX_REPORTED_LEVELS
            or cluster_columns.intersection(factor.variable.names)
            or (not cluster_columns and {*factor.levels} == {*clusters})
            or _is_in_index(levels, model.index)
        ):
            identifiers.add_factor(levels, factor.variable, [stem, factor.label])
    for dropped in model.dropped_levels:
        # The label of a cell holds those of its factors.
        if len(dropped.factor.names) > 1 and identifiers.columns.intersection(dropped.factor.names):
            identifiers.add_factor([*dropped.limits])
    return identifiers


def _list_factors(model: FormulaModel) -> Iterator[tuple[str, FactorMargin]]:
    """Each factor of the predictor, with the stem of the names of its curves or parameters."""
    summands: list[Summand] = []
    for term in model.predictor.terms:
        # A term that cannot be saved can still be reported.
        with suppress(UnsupportedError):
            summands += term.summands(model.get_term_coef(term))
    summands += model.split_random_summands()[0]
    for summand in summands:
        if isinstance(summand, Product):
            yield from ((summand.label, m) for m in summand.margins if isinstance(m, FactorMargin))
        elif isinstance(summand, ExpressionSummand):
            for name, _, group, levels in summand.parameters:
                if group is not None:
                    yield name, FactorMargin(name, group, levels)


def _is_in_index(levels: Sequence[str], index: pd.Index) -> bool:
    """Whether a text level of ``index`` holds all ``levels``. Numbers would match by chance."""
    candidates = (index.get_level_values(level) for level in range(index.nlevels))
    return any(each.dtype.kind == "O" and pd.Index(levels).isin(each).all() for each in candidates)
