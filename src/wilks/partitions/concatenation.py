"""The concatenation of partitions: their frames, columns and categories."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from wilks.errors import DataError
from wilks.formula.columns import Column, build_text_column
from wilks.formula.factor import MAX_EXACT_INTEGER, Factor
from wilks.formula.frame import ModelFrame

type Categories = Mapping[str, pd.Index]

type CategoryOrders = Mapping[str, Sequence[str]]
"""The labels of each categorical column, in their order."""


def get_categories(table: pd.DataFrame) -> Categories:
    categories = {str(n): c.cat.categories for n, c in table.select_dtypes("category").items()}
    return {name: levels for name, levels in categories.items() if len(levels)}


def merge_categories(left: Categories, right: Categories) -> Categories:
    """New labels follow the known ones, as in pandas. Numbers that differ are sorted."""
    merged = {**right, **left}
    for name, levels in right.items():
        if not merged[name].equals(levels):
            combined = merged[name].append(levels).unique()
            merged[name] = combined if combined.dtype.kind == "O" else combined.sort_values()
    return merged


def join_frames(frames: Sequence[ModelFrame], orders: CategoryOrders) -> ModelFrame:
    """The rows of several frames as a table of their own, without the user's functions."""
    contents = [frame.get_contents() for frame in frames]
    names, roles, sources = contents[0]
    columns = {n: _join_columns([c.columns[n] for c in contents], n, orders) for n in names}
    extras = {
        role: _join_columns([c.extras[role] for c in contents], sources.get(role, role), orders)
        for role in roles
    }
    first, *others = (frame.index[frame.rows] for frame in frames)
    return ModelFrame(frames[0].formula, first.append(others), {}, columns, extras, sources)


def _join_columns(parts: Sequence[Column], name: str, orders: CategoryOrders) -> Column:
    if any(part.missing is not None for part in parts):
        masks = [np.zeros(len(p.values), bool) if p.missing is None else p.missing for p in parts]
        typed = replace(next((p for p in parts if not p.is_all_missing), parts[0]), missing=None)
        filled = [replace(part, missing=None) for part in parts]
        for j in (j for j, part in enumerate(parts) if part.is_all_missing):
            filled[j] = typed.take(np.zeros(len(masks[j]), int))
        joined = _join_columns(filled, name, orders)
        return replace(joined, missing=np.concatenate(masks))
    kinds = sorted({part.kind for part in parts})
    if len(kinds) > 1:
        raise DataError(
            f"Column '{name}' holds {kinds[0]} in some partitions and {kinds[1]} in others. "
            "Give it one type."
        )
    factors = [part.values for part in parts if isinstance(part.values, Factor)]
    return _join_factors(factors, orders.get(name)) if factors else _join_numbers(parts)


def _join_factors(factors: Sequence[Factor], order: Sequence[str] | None) -> Column:
    """The levels are sorted, unless the column is categorical and so has an ``order``."""
    present = {level for factor in factors for level in factor.levels}
    levels = tuple(sorted(present) if order is None else (c for c in order if c in present))
    get_index = {level: j for j, level in enumerate(levels)}.__getitem__
    codes = [np.fromiter(map(get_index, f.levels), np.int32).take(f.codes) for f in factors]
    joined = Factor(np.concatenate(codes), levels)
    return build_text_column(joined) if order is None else Column(joined, is_categorical=True)


def _join_numbers(parts: Sequence[Column]) -> Column:
    arrays = [np.asarray(part.values) for part in parts]
    # NumPy joins int64 with uint64 or floats as floats.
    is_rounded = len({array.dtype for array in arrays}) > 1 and any(
        a.dtype.kind in "iu" and np.abs(a).max(initial=0) >= MAX_EXACT_INTEGER for a in arrays
    )
    needs_exact = is_rounded or any(part.exact_values is not None for part in parts)
    return replace(
        parts[0],
        values=np.concatenate(arrays),
        has_infinity=any(part.has_infinity for part in parts),
        is_within_limits=all(part.is_within_limits for part in parts),
        exact_values=np.concatenate([p.get_exact_values() for p in parts]) if needs_exact else None,
    )
