# Writes reference.json: R's model matrices for a small table. Run in this directory.
set.seed(1)
d <- expand.grid(a = c("p", "q"), g = c("u", "v", "w"), copy = 1:3, stringsAsFactors = FALSE)
d$x <- round(rexp(18) + 0.1, 2)
d$z <- round(rnorm(18), 2)
formulas <- c(
  "~ x + g", "~ 0 + g + a", "~ x + a + g - 1", "~ a*g", "~ 0 + a:g", "~ a/g", "~ x:g", "~ x*g",
  "~ g/x", "~ g + x:g - 1", "~ a*g*x", "~ (x + z + a)^2 - x:z", "~ x:z + log(x) + I(-z^2)",
  "~ factor(copy)*a", "~ I(z > 0 & !x > 1)", "~ ifelse(g == 'v', pmax(x, 1), log(x, 2))",
  "~ poly(x, 4)", "~ poly(x, 2, raw = TRUE)", "~ scale(x) + I(scale(z)^2)", "~ a + a:poly(x, 2)",
  "~ relevel(factor(g), ref = 'w')", "~ I(g %in% c('u', 'w')) + I(2^-x^2/pi)",
  "~ scale(x, center = FALSE) + scale(z, scale = FALSE)"
)
matrices <- lapply(setNames(nm = formulas), function(f) unname(model.matrix(as.formula(f), d)))
jsonlite::write_json(list(data = as.list(d), matrices = matrices), "reference.json", digits = 13)
