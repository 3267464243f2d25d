"""Do the coverage diagnostics predict the coverage of the model-based Wald interval?

    python -m validation.trust [--reps 500] [GROUP or SCENARIO ...]

On each design of both gauntlets it passes when ``textbook_coverage`` is withheld in over 3 of 4
data sets, or its mean is within 5 points, plus two Monte Carlo errors, of the simulated coverage.
Where the Wald interval covers 93% or more, at most 10% of the diagnoses may say it falls short.

The last two columns are the fractions of diagnoses that say so, and that call the default fragile.
"""

import sys
from functools import partial

import numpy as np

import wilks
from validation.harness import derive_seed, get_study_options, parse_options
from validation.real_scenarios import build_designs
from validation.scenarios import SCENARIOS, Scenario, match_name_or_group

MAX_ERROR, MIN_WITHHELD, MIN_COVERAGE, MAX_FALSE_CLAIMS = 0.05, 0.75, 0.93, 0.1
COLUMNS = ("covered", "predicted", "withheld", "claimed", "fragile")


def build_scenarios() -> dict[str, Scenario]:
    scenarios = dict(SCENARIOS)
    for name, design in build_designs().items():
        draw, truth, model = (
            design.experiment.draw,
            design.experiment.truth,
            design.experiment.model,
        )
        scenarios[name] = Scenario(design.group, draw, model.fit_wilks, model.target, truth)
    return scenarios


def analyse(scenario, data):
    fit = scenario.fit(data)
    wald = fit.table(scenario.target, cov_type="nonrobust").iloc[0]
    diagnosis = fit.diagnose(scenario.target)
    row = diagnosis.table.iloc[0]
    values = (
        wald["lower"] <= scenario.truth <= wald["upper"],
        row["textbook_coverage"],
        np.isnan(row["textbook_coverage"]),
        any("A model-based" in message for message in diagnosis.messages),
        row["fragile"],
    )
    return dict(zip(COLUMNS, map(float, values), strict=True))


def main():
    scenarios = build_scenarios()
    matches = partial(match_name_or_group, scenarios)
    options = parse_options(__doc__, scenarios, matches=matches, reps=500, seed=1, workers=1)
    print(f"{'design':28}" + "".join(f"{column:>11}" for column in COLUMNS))
    failed = []
    for name in options.names:
        settings = get_study_options(options) | {"seed": derive_seed(options.seed, name)}
        study = wilks.study.run(scenarios[name].draw, partial(analyse, scenarios[name]), **settings)
        mean = study.replicates.groupby("target")["estimate"].mean().reindex(COLUMNS)
        failures = f"{len(study.failures)} failed" * bool(len(study.failures))
        print(f"{name:28}" + "".join(f"{value:11.1%}" for value in mean), failures, flush=True)
        tolerance = MAX_ERROR + 2 * np.sqrt(mean.covered * (1 - mean.covered) / options.reps)
        is_accurate = mean.withheld > MIN_WITHHELD or abs(mean.predicted - mean.covered) < tolerance
        if not is_accurate or (mean.covered >= MIN_COVERAGE and mean.claimed > MAX_FALSE_CLAIMS):
            failed.append(name)
    print(f"{len(options.names) - len(failed)} of {len(options.names)} hold", *failed, sep="; ")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
