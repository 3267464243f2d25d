"""Other starting values for the parameters of nl() that do not enter linearly."""

from collections.abc import Iterator
from itertools import combinations, islice

import numpy as np

from wilks.arrays import Array
from wilks.formula.expression import BinaryOp, Call, Expression, Name, Subscript
from wilks.formula.operations import get_canonical_name
from wilks.terms.model_matrix import ModelMatrix
from wilks.terms.nonlinear.term import NonlinearTerm

MAX_SYMMETRIC_STARTS = 2000
"""The limit on pairs of symmetries that are tried."""


class StartGenerator:
    """Where a design's nl() term sits among the coefficients, and values to try for it.

    Attributes
    ----------
    start : array
        All the coefficients, as the user gave them.
    nonlinear_slices : list of slice
        The coefficients of each parameter that does not enter linearly.
    nonlinear : Boolean array
        The same, as a mask.
    """

    def __init__(self, design: ModelMatrix) -> None:
        predictor = design.predictor
        (self.term,) = (term for term in predictor.terms if isinstance(term, NonlinearTerm))
        self.coef_slice = predictor.coef_slices[self.term]
        self.start = predictor.initial
        origin, slices = self.coef_slice.start, self.term.nonlinear_slices
        self.nonlinear_slices = [slice(origin + s.start, origin + s.stop) for s in slices]
        self.nonlinear = np.zeros(predictor.size, bool)
        for part in self.nonlinear_slices:
            self.nonlinear[part] = True
        unbounded: Array = np.full(predictor.size, np.inf)
        bounds: tuple[Array, Array] = predictor.bounds or (-unbounded, unbounded)
        self.low, self.high = bounds
        stride = max(1, design.size // 2000)
        self._inputs = tuple(array[::stride] for array in design.inputs[self.term])
        variables = self._inputs[: len(self.term.compiled.variables)]
        self._variables = [np.sort(v) for v in variables if v.dtype.kind == "f"]
        phases = _find_phase_parameters(self.term.expression)
        self._is_phase = np.zeros(predictor.size, bool)
        for parameter, part in zip(self.term.parameters, self.term.coef_slices, strict=True):
            self._is_phase[self.coef_slice][part] = parameter.name in phases
        # A fixed seed, so that the same call always gives the same fit.
        self._rng = np.random.default_rng(0)

    def draw_random_starts(self, centres: list[Array], count: int) -> Iterator[Array]:
        """Copies of the centres, each with some parameters drawn anew."""
        rng = self._rng
        for centre in centres:
            for part in self.nonlinear_slices:
                if np.ptp(centre[part]):
                    coef = centre.copy()
                    coef[part] = np.median(centre[part])
                    yield coef
        for number in range(count):
            coef = centres[number % len(centres)].copy()
            changes = min(len(self.nonlinear_slices), int(rng.geometric(0.4)))
            for j in rng.permutation(len(self.nonlinear_slices))[:changes]:
                part = self.nonlinear_slices[j]
                coef[part] = self._draw_value(coef, part)
            yield coef

    def find_symmetric_starts(self, coef: Array) -> list[Array]:
        """The images under the usual symmetries of a curve that might be nearer the start.

        They are changes of sign, shifts of a phase by half turns, and exchanges between like
        components, of up to two parameters or pairs at a time.
        """
        transforms: list[list[tuple[slice, Array]]] = []
        for part in self.nonlinear_slices:
            for value in (coef[part], -coef[part]):
                half_turns = np.round((self.start[part] - value) / np.pi)
                nearer = np.where(self.start[part] > value + np.pi * half_turns, 1, -1)
                shifts = (half_turns, half_turns + nearer) if self._is_phase[part.start] else ()
                images = [value, *(value + np.pi * shift for shift in shifts)]
                transforms += [[(part, image)] for image in images if (image != coef[part]).any()]
        for one, other in combinations(self.nonlinear_slices, 2):
            if len(coef[one]) == len(coef[other]):
                transforms.insert(0, [(one, coef[other]), (other, coef[one])])
        pairs = (first + second for first, second in combinations(transforms, 2))
        flips, distance = self.measure_distance(coef)
        starts = {}
        for transform in (*transforms, *islice(pairs, MAX_SYMMETRIC_STARTS)):
            if len({part.start for part, _ in transform}) == len(transform):
                start = coef.copy()
                for part, value in transform:
                    start[part] = value
                if (start >= self.low).all() and (start <= self.high).all():
                    starts[start.tobytes()] = start
        distances = {key: self.measure_distance(start)[1] for key, start in starts.items()}
        ordered = sorted(distances, key=distances.__getitem__)
        return [starts[key] for key in ordered if flips or distances[key] < distance]

    def measure_distance(self, coef: Array) -> tuple[int, float]:
        """How many parameters differ in sign from the start, then how far the curved ones are.

        The size of a linear parameter's start says little, and so does the sign of a phase.
        """
        flips = np.count_nonzero((np.sign(coef) * np.sign(self.start) < 0) & ~self._is_phase)
        difference = (coef - self.start)[self.nonlinear]
        return int(flips), float(difference @ difference)

    def count_poles(self, coef: Array) -> int:
        """How many poles the curve has among the rows."""
        return self.term.count_poles(self._inputs, coef[self.coef_slice])

    def _draw_value(self, coef: Array, part: slice) -> Array:
        """A multiple of the value, or a location, width or rate on the scale of a variable."""
        rng, value, low, high = self._rng, coef[part], self.low[part.start], self.high[part.start]
        kind, normal = rng.integers(8), rng.normal()
        if kind < 4 or not self._variables:
            log_sd = (0.2, 0.7, 2.0, 5.0)[kind % 4]
            drawn = np.where(value == 0, rng.choice([-1, 1]), value) * np.exp(log_sd * normal)
        else:
            variable = self._variables[rng.integers(len(self._variables))]
            width = (variable[-1] - variable[0] or 1.0) * np.exp(1.5 * normal - 1.5)
            location = variable[rng.integers(len(variable))]
            size = (width, 1 / width, location, location)[kind - 4]
            drawn = np.where(value < 0, -size, size) if kind < 7 else np.full(len(value), size)
        if rng.random() < 0.1:
            drawn = -drawn
        uniform = rng.uniform(low, high) if np.isfinite(high - low) else drawn
        return np.clip(np.where((drawn < low) | (drawn > high), uniform, drawn), low, high)


def _find_phase_parameters(expression: Expression) -> set[str]:
    """The names that are added, as they are, to the argument of a periodic function."""
    pending = [
        argument
        for node in expression.walk()
        if isinstance(node, Call) and get_canonical_name(node.function) in ("sin", "cos", "tan")
        for argument in node.arguments
    ]
    names = set()
    while pending:
        match pending.pop():
            case BinaryOp("+" | "-", left, right):
                pending += [left, right]
            case Name(name) | Subscript(Name(name)):
                names.add(name)
    return names
