"""A saturation curve by group, beside a smooth.

Life expectancy rises with income and levels off. Each continent has its own greatest gain, `half`
is the income that brings half of it, and a smooth in the year takes up progress at equal income.
"""

import wilks

countries = wilks.datasets.gapminder().query("continent != 'Oceania'")  # it has two countries
formula = "life ~ nl(gain[continent] * income / (income + half)) + s(year)"
fit = wilks.fit(formula, countries, start={"gain": 30, "half": 1000}, cluster="country")

results = fit.table([*fit.params.index, "gain[Europe] - gain[Africa]"])
table = wilks.Table(results[["estimate", "lower", "upper"]], decimals=1)
print(table)
table.to_latex("saturation_curve.tex")
fit.plot().savefig("saturation_curve.pdf")
