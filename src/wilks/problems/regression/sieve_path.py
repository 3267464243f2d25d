"""The same model at several sizes of one term's basis."""

from collections.abc import Callable, Iterable
from numbers import Integral

from wilks.errors import OptionError, suggest_name
from wilks.fitting.fit import fit_model
from wilks.fitting.problem import RegressionSolution
from wilks.fitting.sample import Sample
from wilks.problems.regression.families.dispatch import fit_family
from wilks.problems.regression.partial.problem import PartialProblem
from wilks.problems.regression.problem import RegressionProblem
from wilks.terms.model_matrix import ModelMatrix
from wilks.terms.sieve import MAX_BASIS_SIZE, Sieve

SIZE_FACTORS = (0.25, 0.5, 1, 2, 4)
"""The default sizes, over the fitted one."""


def fit_basis_sizes(
    problem: RegressionProblem,
    label: str,
    sizes: Iterable[int] | None = None,
    fit_design: Callable[[ModelMatrix, Sample], RegressionSolution] | None = None,
) -> dict[int, RegressionSolution]:
    """Refit a problem with the basis of one ``s()`` or ``index()`` term at each size.

    Smoothing parameters are chosen anew. The result is keyed by the sizes used, in ascending
    order: a size above the number of distinct values shrinks to that number.
    """
    design, sample = problem.design, problem.sample
    terms = [term for term in design.predictor.terms if isinstance(term, Sieve)]
    sieves = {name: term for term in terms for name in term.get_component_slices()}
    if not sieves:
        raise OptionError("The model has no s() or index() term, so it has no sieve to vary.")
    if label not in sieves:
        raise OptionError(f"The model has no sieve '{label}'. {suggest_name(label, sieves)}")
    term = sieves[label]
    inputs, solutions = design.inputs[term], {}
    spare_rows = (design.size - design.predictor.rank) // term.copy_count
    for size in _resolve_sizes(term, sizes, spare_rows):
        resized = term.with_basis_size(inputs, sample.count, size)
        resized.requested_size = size
        if resized.basis.size not in solutions:
            resized_design = design.replace_terms({term: (resized, inputs)})
            solutions[resized.basis.size] = (
                fit_design(resized_design, sample)
                if fit_design
                else _refit_problem(problem, resized_design)
            )
    return solutions


def _refit_problem(problem: RegressionProblem, design: ModelMatrix) -> RegressionSolution:
    # A partial likelihood's design and sample are already converted, and must not be again.
    if isinstance(problem, PartialProblem):
        return fit_model(problem.with_design(design))
    return fit_family(problem.family, design, problem.sample)


def _resolve_sizes(term: Sieve, sizes: Iterable[int] | None, spare_rows: int) -> list[int]:
    min_size, fitted = term.basis_class.min_size, term.basis.size
    if sizes is None:
        max_size = min(MAX_BASIS_SIZE, fitted + max(0, spare_rows) // 3)
        return [min(max_size, max(min_size, round(factor * fitted))) for factor in SIZE_FACTORS]
    given = list(sizes) if isinstance(sizes, Iterable) else []
    is_valid = all(isinstance(k, Integral) and min_size <= k <= MAX_BASIS_SIZE for k in given)
    if not given or not is_valid:
        raise OptionError(
            f"sizes must be a list of whole numbers from {min_size} to {MAX_BASIS_SIZE}, not "
            f"{sizes!r}."
        )
    return sorted(map(int, given))
