"""From a Parquet path or a Dask DataFrame to a frame."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial, reduce
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
lazy import dask
lazy import distributed

from wilks.errors import DataError, OptionError
from wilks.formula.checks.validation import validate_values
from wilks.formula.expression import Call
from wilks.formula.factor import format_level_label
from wilks.formula.frame import ModelFrame
from wilks.formula.lags import iter_source_names
from wilks.formula.operations import Functions
from wilks.formula.parser import Formula
from wilks.formula.reading import parse_condition, read_frame
from wilks.losses.family import Family
from wilks.parallel.partitions import make_all_rows_error
from wilks.partitions.concatenation import Categories, get_categories, merge_categories
from wilks.partitions.frame import PartitionedFrame, PartitionSource
from wilks.partitions.parquet import ParquetSource
from wilks.partitions.spill import SpillFile
from wilks.partitions.stores import DiskPartitionStore, PartitionStore
from wilks.report.files import protect_inputs
from wilks.terms.registry import TERMS
lazy from wilks.partitions.cluster import DaskPartitionStore, cancel_on_failure, gather_results

type FrameReader = Callable[[pd.DataFrame], ModelFrame]


def read_partitioned(
    formula: Formula,
    data: Any,
    family: Family,
    extras: Mapping[str, Any],
    functions: Functions | None,
    parameters: tuple[str, ...],
) -> ModelFrame:
    """The frame of the columns that a model needs. That of a small Parquet table is in memory."""
    files = open_parquet_source(data)
    all_columns = list(data.columns if files is None else files.names)
    names = {str(name): name for name in all_columns}
    named = {role: extra for role, extra in extras.items() if isinstance(extra, str | Real)}
    reader = partial(read_frame, functions=functions, parameters=parameters)
    no_rows = pd.DataFrame(np.empty((0, len(all_columns))), columns=all_columns)
    empty = reader(formula, no_rows, extras=named, partial=True)
    columns, _, sources = empty.get_contents()
    condition = named.get("subpopulation")
    selecting = parse_condition(condition, names).names if isinstance(condition, str) else ()
    used = [
        names[name]
        for name in dict.fromkeys(
            [*iter_source_names(columns, names), *sources.values(), *selecting]
        )
    ]
    used = used or list(names.values())[:1]
    if files is not None and files.is_small(len(used)):
        table = files.read_all(list(dict.fromkeys([*used, *files.find_label_columns()])))
        return reader(replace(empty.formula, lag_index=None), table, extras=extras, check=True)
    _validate_partitionable(empty.formula, family, extras)
    read = partial(read_frame, empty.formula, extras=named, parameters=parameters, partial=True)
    if files is None:
        store, total, categories = _load_dask_partitions(data[used], read)
    else:
        store, total, categories = _load_parquet_partitions(files, used, read)
    if not store.size:
        raise DataError(
            f"None of the table's {total:,} rows is complete. Check how it was filtered, and "
            "leave out or fill the columns with missing values."
        )
    orders = {name: [*map(format_level_label, levels)] for name, levels in categories.items()}
    fields = empty.formula, pd.RangeIndex(total), empty.functions
    source = PartitionSource(store, empty.functions)
    frame = PartitionedFrame(*fields, {}, {}, sources, source=source, orders=orders)
    validate_values(frame, {})
    for expression in empty.formula.expressions:
        for node in expression.walk():
            is_user_call = isinstance(node, Call) and node.function in frame.functions
            if is_user_call and not set(node.names) & set(parameters):
                frame.validate_rowwise(node)
    return frame


def open_parquet_source(data: Any) -> ParquetSource | None:
    """The files at a path; None for a Dask DataFrame."""
    protect_inputs(data)
    if isinstance(data, ParquetSource):
        return data
    return ParquetSource(data) if isinstance(data, str | PathLike) else None


def _validate_partitionable(formula: Formula, family: Family, extras: Mapping[str, Any]) -> None:
    kinds = {special.kind for special in formula.specials}
    needs_all = {
        "lag(), unlike a column of lagged values,": formula.lag_index is not None,
        "kernel(), unlike s(),": "kernel" in kinds,
        **{f"{k}(), unlike a factor or `cluster`,": TERMS[k].random for k in kinds & {*TERMS}},
        "`time` without `cluster`": "time" in extras and "cluster" not in extras,
        "`replicate_weights`, unlike `strata`,": "replicate_weights" in extras,
        f"The {family.name} family": not family.supports_partitions,
    }
    for feature, used in needs_all.items():
        if used:
            raise make_all_rows_error(feature)
    for role, extra in extras.items():
        if not isinstance(extra, str | Real | None):
            raise OptionError(f"With data in partitions, `{role}` must be the name of a column.")


def _load_parquet_partitions(
    files: ParquetSource, used: list[str], read: FrameReader
) -> tuple[PartitionStore, int, Categories]:
    spill, locations = SpillFile(), []
    categories: Categories = {}
    for chunk in files.iter_chunks(used):
        locations.append(spill.write(read(chunk)))
        categories = merge_categories(categories, get_categories(chunk))
    return DiskPartitionStore(spill, locations), files.total_rows, categories


def _load_dask_partitions(data: Any, read: FrameReader) -> tuple[PartitionStore, int, Categories]:
    """On the current client's cluster; without one, on Dask's threads and through a file."""
    tables = data.to_delayed()
    summaries = [dask.delayed(_summarize_partition)(table) for table in tables]
    frames = [dask.delayed(read)(table) for table in tables]
    store: PartitionStore
    try:
        client = distributed.get_client()
    except ValueError:
        spill = SpillFile()
        writes = [dask.delayed(spill.write, name="write")(frame) for frame in frames]
        # Another process could not write to the file, which has no name.
        locations, summaries = dask.compute(writes, summaries, scheduler="threads")
        store = DiskPartitionStore(spill, locations)
    else:
        futures = client.compute(frames + summaries)
        with cancel_on_failure(client, futures):
            store = DaskPartitionStore(client, futures[: len(frames)])
            summaries = gather_results(futures[len(frames) :], "Reading")
    sizes, categories = zip(*summaries, strict=True)
    return store, sum(sizes), reduce(merge_categories, categories)


def _summarize_partition(table: pd.DataFrame) -> tuple[int, Categories]:
    return len(table), get_categories(table)
