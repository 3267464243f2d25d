"""The options of `fit` that describe a sampling design, from their arguments to a frame's roles."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from wilks.errors import OptionError
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import Formula
from wilks.sampling.design import DesignInfo, list_roles
from wilks.sampling.registry import choose_design

type FrameReader = Callable[[Formula, Mapping[str, Any]], ModelFrame]

MAX_CLUSTER_NAMES = 8
"""A list of up to this many distinct strings names columns. Any other holds the rows' labels."""

SURVEY_ROLES = ("strata", "fpc", "subpopulation", "sampling_weights")
"""With any of these, the sampled units are counted before rows are dropped."""


def read_design_frame(
    formula: Formula, options: Mapping[str, Any], read: FrameReader
) -> ModelFrame:
    """Return the frame that ``read`` gives for `fit`'s ``options``, with its `DesignInfo`.

    A saved fit has no dropped rows, and gives the information itself, as "design_info".
    """
    extras = expand_column_lists(options)
    info, scale = extras.pop("design_info", None), extras.pop("replicate_scale", None)
    choose_design(extras)
    if info is not None:
        return replace(read(formula, extras), design_info=info)
    scales = _read_replicate_scales(scale, len(list_roles(extras, "replicate_weights")))
    frame, no_terms = read(formula, extras), Formula.from_expressions([], formula.missing)
    counts, excluded = {}, 0
    if "subpopulation" in extras:
        members = read(no_terms, {"subpopulation": extras["subpopulation"]})
        excluded = members.total_rows - members.size
    is_single_stage = not {"cluster[2]", "time", "replicate_weights"} & extras.keys()
    if is_single_stage and any(role in extras for role in SURVEY_ROLES):
        roles: dict[str, Any] = {
            r: extras[r] for r in ("strata", "cluster", "freq_weights") if r in extras
        }
        if not roles:
            counts = {"": float(frame.total_rows)}
        else:
            is_complete = frame.size == frame.total_rows
            counts = _count_sampled_units(frame if is_complete else read(no_terms, roles))
    return replace(frame, design_info=DesignInfo(counts, scales, excluded))


def expand_column_lists(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the given ``options`` with a role for each column of a list: cluster, cluster[2]."""
    extras: dict[str, Any] = {}
    for option, value in options.items():
        if value is None:
            continue
        is_multiple = option in ("cluster", "replicate_weights")
        columns = _split_columns(value, option) if is_multiple else [value]
        extras |= {f"{option}[{j}]" if j > 1 else option: c for j, c in enumerate(columns, 1)}
    return extras


def _split_columns(value: Any, option: str) -> list[Any]:
    if isinstance(value, pd.DataFrame):
        value = [column for _, column in value.items()]
    elif isinstance(value, np.ndarray) and value.ndim == 2:
        value = list(value.T)
    elif option == "replicate_weights" and isinstance(value, pd.Index):
        value = list(value)
    if not isinstance(value, list | tuple):
        return [value]
    if not value:
        raise OptionError(f"`{option}` is empty. Name its columns, or leave it out.")
    if option == "replicate_weights":
        return list(value)
    if len(value) > MAX_CLUSTER_NAMES or any(
        np.ndim(v) == 0 and not isinstance(v, str) for v in value
    ):
        return [value]
    names = [each for each in value if isinstance(each, str)]
    return list(value) if len(set(names)) == len(names) else [value]


def _read_replicate_scales(scale: Any, count: int) -> tuple[float, ...]:
    if not count:
        if scale is not None:
            raise OptionError("`replicate_scale` needs `replicate_weights`. Give both, or neither.")
        return ()
    if count < 2:
        raise OptionError("`replicate_weights` must list at least two columns. Name each of them.")
    try:
        scales = np.broadcast_to(np.asarray(scale, float), count)
    except TypeError, ValueError:
        scales = np.full(count, np.nan)
    if not (np.isfinite(scales).all() and scales.min() >= 0 and scales.any()):
        raise OptionError(
            "`replicate_scale` must be a positive number, or one for each replicate, as the "
            f"survey's documentation states. It is {count - 1}/{count} for the jackknife (JK1), 1 "
            f"for the paired jackknife (JK2), 1/{count} for balanced half-samples and the "
            f"bootstrap, 1/({count}(1 − ρ)²) for Fay's method, and 4/{count} for successive "
            "differences."
        )
    return tuple(scales.tolist())


def _count_sampled_units(frame: ModelFrame) -> dict[str, float]:
    """Return the number of clusters, or else of rows, in each stratum by its label."""
    counts, known = Counter[str](), defaultdict[str, set[str]](set)
    for row_counts, clusters in frame.map_partitions(_list_partition_units):
        counts.update(row_counts)
        for stratum, labels in clusters.items():
            known[stratum].update(labels)
    counts.update({stratum: len(labels) for stratum, labels in known.items()})
    return {label: float(count) for label, count in counts.items()}


def _list_partition_units(frame: ModelFrame) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the number of rows in each stratum, or else the labels of its clusters."""
    strata, units = frame.get_extra_factor("strata"), frame.get_extra_factor("cluster")
    codes = np.zeros(frame.size, np.int64) if strata is None else strata.codes.astype(np.int64)
    labels, repeats = (
        ("",) if strata is None else strata.levels,
        frame.get_extra_numeric("freq_weights"),
    )
    if units is None:
        return dict(zip(labels, np.bincount(codes, repeats, len(labels)).tolist(), strict=True)), {}
    count = len(units.levels)
    keys = codes * count + units.codes
    keys = np.sort(pd.unique(keys if repeats is None else keys[repeats > 0]))
    used, starts = np.unique(keys // count, return_index=True)
    clusters = np.split(np.array(units.levels, object)[keys % count], starts)[1:]
    return {}, {labels[j]: each for j, each in zip(used, clusters, strict=True)}
