"""A treatment effect, weighted by the inverse probability of treatment.

How much weight do smokers gain by quitting? The model for who quits is solved together with the two
weighted means, so the effect's interval allows for the weights' being estimated.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

import wilks

smokers = wilks.datasets.smokers()
numeric = smokers[["age", "cigarettes", "years", "weight"]]
categorical = smokers[["female", "nonwhite", "education", "exercise", "active"]].astype("category")
W = np.c_[np.ones(len(smokers)), numeric, numeric**2, pd.get_dummies(categorical, drop_first=True)]
data = {"W": W, "quit": smokers["quit"].to_numpy(), "gain": smokers["gain"].to_numpy()}


def evaluate_equations(p, d):
    propensity = expit(d["W"] @ p["gamma"])
    return {
        "propensity": d["W"] * (d["quit"] - propensity)[:, None],
        "quit": d["quit"] / propensity * (d["gain"] - p["quit"]),
        "smoke": (1 - d["quit"]) / (1 - propensity) * (d["gain"] - p["smoke"]),
    }


fit = wilks.solve(
    evaluate_equations, data, start={"gamma": np.zeros(W.shape[1]), "quit": 0, "smoke": 0}
)

targets = {"If all quit": "quit", "If none did": "smoke", "Effect (kg)": "quit - smoke"}
table = wilks.Table(fit.table(targets)[["estimate", "lower", "upper"]], decimals=2)
print(table)
table.to_latex("treatment_effect.tex")
fit.plot("estimates", targets).savefig("treatment_effect.pdf")
