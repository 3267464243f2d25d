# Writes reference.json: mgcv's fits with its "cr" and "cc" bases. Run it in this directory.
library(mgcv)
set.seed(1)
data <- data.frame(u = round(rbeta(80, 1, 2), 2), x = round(rnorm(80), 3))
data$y <- round(data$x + sin(7 * data$u) + rnorm(80, sd = 0.3), 3)
new <- data.frame(u = c(-0.2, 0.123, 0.5, 1.3), x = 0)
terms <- c(
  's(u, bs="cr", k=10)', 's(u, bs="cr", k=8, sp=2)', 's(u, bs="cr", k=6, fx=TRUE)',
  's(u, bs="cc", k=10)', 's(u, bs="cc", k=8, sp=2)', 's(u, bs="cc", k=6, fx=TRUE)'
)
fits <- lapply(terms, function(term) {
  control <- gam.control(newton = list(conv.tol = 1e-10))
  fit <- gam(as.formula(paste("y ~ x +", term)), data = data, method = "REML", control = control)
  list(
    params = unname(coef(fit)[1:2]), errors = unname(sqrt(diag(fit$Vp))[1:2]),
    edf = sum(fit$edf), predictions = as.vector(predict(fit, new))
  )
})
names(fits) <- sub("TRUE", "True", terms)
jsonlite::write_json(list(data = as.list(data), new = as.list(new), fits = fits), "reference.json",
  auto_unbox = TRUE, digits = 12
)
