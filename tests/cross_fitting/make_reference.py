"""Write reference.json, DoubleML's estimates with fixed folds and learners."""

import json
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge

DIRECTORY = Path(__file__).parent
DATASETS = DIRECTORY.parents[1] / "src" / "wilks" / "datasets"
SMOKER_CONTROLS = ["female", "nonwhite", "age", "cigarettes", "years", "weight"]
WAGE_CONTROLS = ["experience", "black", "south", "city"]


def compute_reference():
    import doubleml
    from doubleml.utils import PSProcessorConfig

    def estimate(model):
        rows = np.arange(model.n_obs)
        model.set_sample_splitting([(rows[rows % 4 != k], rows[rows % 4 == k]) for k in range(4)])
        return [model.fit().coef.item(), model.se.item()]

    smokers, wages = (pd.read_csv(DATASETS / f"{name}.csv") for name in ("smokers", "wages"))
    quitting = doubleml.DoubleMLData(smokers, "gain", "quit", SMOKER_CONTROLS)
    schooling = doubleml.DoubleMLData(wages, "wage", "schooling", WAGE_CONTROLS, "college")
    forest = RandomForestRegressor(5, max_depth=3, random_state=1)
    logit = LogisticRegression(solver="newton-cholesky", tol=1e-12)
    no_clipping = {"ps_processor_config": PSProcessorConfig(clipping_threshold=1e-12)}
    models = {
        "ridge": doubleml.DoubleMLPLR(quitting, Ridge(), Ridge()),
        "forest": doubleml.DoubleMLPLR(quitting, forest, forest),
        "classifier": doubleml.DoubleMLPLR(quitting, Ridge(), logit),
        "instrument": doubleml.DoubleMLPLIV(schooling, Ridge(), Ridge(), Ridge()),
        "ate": doubleml.DoubleMLIRM(quitting, Ridge(), logit, score="ATE", **no_clipping),
        "att": doubleml.DoubleMLIRM(quitting, Ridge(), logit, score="ATTE", **no_clipping),
    }
    versions = {name: version(name) for name in ("doubleml", "scikit-learn")}
    return {name: estimate(model) for name, model in models.items()} | {"versions": versions}


if __name__ == "__main__":
    (DIRECTORY / "reference.json").write_text(json.dumps(compute_reference(), indent=1) + "\n")
