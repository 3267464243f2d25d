"""A wage equation with survey weights.

What is a year of school worth, in per cent of the hourly wage? The survey sampled men at unequal
rates, and the shape of the return to experience is left to the data.
"""

import wilks

men = wilks.datasets.wages()
formula = "log(wage) ~ schooling + black + south + city + s(experience)"
fit = wilks.fit(formula, men, sampling_weights="weight")

names = ["schooling", "black", "south", "city"]
percent = fit.table({name: f"100*(exp({name}) - 1)" for name in names})
table = wilks.Table(percent[["estimate", "lower", "upper"]], decimals=1)
print(table)
table.to_latex("wage_equation.tex")
fit.plot().savefig("wage_equation.pdf")
