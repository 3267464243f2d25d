"""A causal design's rows and options, to and from their record."""

import json

from wilks.causal.model import CausalModel, CausalResults
from wilks.causal.registry import DESIGNS, fit_design
from wilks.errors import UnsupportedError, suppress_notices
from wilks.formula.checks.validation import disable_value_checks
from wilks.losses.gaussian import Gaussian
from wilks.problems.formula_model import FitSpecification
from wilks.storage.archive import Record, get_registered
from wilks.storage.inputs import read_inputs, write_inputs


def write_design(model: CausalModel) -> Record:
    name, frame, options = model.call
    for option, value in options.items():
        try:
            json.dumps(value)
        except TypeError:
            raise UnsupportedError(
                f"keep_data=True cannot store `{option}`, which is a Python object. Give it by "
                "name or as a plain number, or leave keep_data out to store the results."
            ) from None
    record = write_inputs(FitSpecification(frame, Gaussian(), {}, {}))
    codes = [*(frame.formula.missing or ())]
    return record | {"causal": {"name": name, "options": dict(options), "missing": codes}}


def refit_design(record: Record) -> CausalResults:
    design, inputs = record["causal"], read_inputs(record)
    get_registered(DESIGNS, "design", design["name"])
    arguments = inputs["formula"], inputs["data"], inputs["extras"]
    with suppress_notices(), disable_value_checks():
        return fit_design(design["name"], *arguments, design["missing"], design["options"])
