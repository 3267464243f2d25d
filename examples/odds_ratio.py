"""An odds ratio, with a smooth confounder and clustered standard errors.

Are literate farmers likelier to buy insurance? The old read less often and buy more often, so age
is a confounder. Neighbours' decisions are correlated, so the village is the independent unit.
"""

import wilks

farmers = wilks.datasets.insurance()
crude = wilks.fit("insured ~ literate", farmers, family="binomial", cluster="village")
fit = wilks.fit("insured ~ literate + male + s(age)", farmers, family="binomial", cluster="village")

odds_ratios = {"Literate": "exp(literate)", "Male": "exp(male)"}
table = wilks.compare({"Crude": crude, "Adjusted": fit}, odds_ratios, decimals=2)
print(table)
table.to_latex("odds_ratio.tex")
fit.plot().savefig("odds_ratio.pdf")
