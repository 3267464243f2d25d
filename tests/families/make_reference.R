# Writes data/*.csv and reference.json. Run `Rscript make_reference.R` in this folder.
suppressPackageStartupMessages({
  library(MASS)
  library(mgcv)
  library(quantreg)
})
invisible(Sys.setlocale("LC_COLLATE", "C"))  # order levels as Python does

data(engel)
own <- list(engel = engel, stackloss = stackloss, quine = quine)
for (name in names(own)) {
  write.csv(own[[name]], file.path("data", paste0(name, ".csv")), row.names = FALSE, quote = FALSE)
}
read <- function(name) {
  folder <- if (name %in% names(own)) "data" else file.path("..", "reference", "data")
  data <- read.csv(file.path(folder, paste0(name, ".csv")))
  data$w <- 1 + seq_len(nrow(data)) %% 3
  data
}
case <- function(name, formula, ...) list(data = name, formula = formula, ...)

quantile_case <- function(name, formula, level, weighted) {
  data <- read(name)
  if (!weighted) data$w <- 1
  fit <- suppressWarnings(rq(as.formula(formula), level, data, weights = w))
  r <- drop(model.response(fit$model) - model.matrix(as.formula(formula), data) %*% coef(fit))
  case(name, formula, level = level, weighted = weighted,
       objective = sum(data$w * r * (level - (r < 0))))
}
quantile_models <- c(
  engel = "foodexp ~ income", stackloss = "stack.loss ~ Air.Flow + Water.Temp + Acid.Conc.",
  quine = "Days ~ Eth + Sex + Age + Lrn", quakes = "mag ~ stations + depth",
  Sitka = "size ~ Time + factor(tree)"
)
quantiles <- list()
for (name in names(quantile_models)) for (level in c(0.05, 0.5, 0.9)) {
  quantiles <- c(quantiles, list(quantile_case(name, quantile_models[[name]], level, level == 0.9)))
}

estimates <- function(fit) {
  table <- summary(fit)$coefficients
  names <- sub("(Intercept)", "Intercept", rownames(table), fixed = TRUE)
  list(names = names, params = unname(table[, 1]), errors = unname(table[, 2]))
}
huber_case <- function(name, formula, weights = "none") {
  data <- read(name)
  if (weights == "none") data$w <- 1
  if (weights == "freq_weights") data <- transform(data[rep(seq_len(nrow(data)), data$w), ], w = 1)
  fit <- rlm(as.formula(formula), data, weights = w, acc = 1e-12, maxit = 1000)
  c(case(name, formula, weights = weights, scale = fit$s), estimates(fit))
}
counts_case <- function(name, formula, weights = "none") {
  data <- read(name)
  if (weights == "none") data$w <- 1
  control <- glm.control(epsilon = 1e-14, maxit = 200)
  fit <- suppressWarnings(glm.nb(as.formula(formula), data, weights = w, control = control))
  c(case(name, formula, weights = weights, shape = fit$theta), estimates(fit))
}
smooth_case <- function(name, formula, theirs) {
  fit <- gam(as.formula(theirs), nb(), read(name), method = "REML")
  case(name, formula, shape = fit$family$getTheta(TRUE), edf = sum(fit$edf),
       fitted = signif(unname(head(fitted(fit), 20)), 7))
}

rank_case <- function(level) {
  fit <- summary(rq(foodexp ~ income, level, engel), se = "rank", alpha = 0.05, iid = FALSE)
  case("engel", "foodexp ~ income", level = level, limits = fit$coefficients["income", 2:3])
}

levels_fit <- rq(foodexp ~ income, c(0.25, 0.5, 0.75), engel)

jsonlite::write_json(list(
  quantile = quantiles,
  levels = list(coefficients = c(coef(levels_fit)), p_value = anova(levels_fit)$table$pvalue),
  rank_interval = lapply(c(0.1, 0.25, 0.5, 0.9), rank_case),
  huber = list(
    huber_case("stackloss", quantile_models[["stackloss"]]),
    huber_case("stackloss", quantile_models[["stackloss"]], "var_weights"),
    huber_case("engel", "foodexp ~ income"),
    huber_case("engel", "foodexp ~ income", "freq_weights"),
    huber_case("warpbreaks", "breaks ~ wool + tension")
  ),
  negative_binomial = list(
    counts_case("quine", quantile_models[["quine"]]),
    counts_case("quine", quantile_models[["quine"]], "freq_weights"),
    counts_case("quine", quantile_models[["quine"]], "var_weights"),
    counts_case("epil", "y ~ trt + age + offset(log(base))")
  ),
  smooth = list(
    smooth_case("airquality", "Ozone ~ Wind + s(Temp, k=10)",
                "Ozone ~ Wind + s(Temp, k=10, bs='ps')"),
    smooth_case("epil", "y ~ trt + s(base, k=8)", "y ~ trt + s(base, k=8, bs='ps')")
  )
), "reference.json", auto_unbox = TRUE, digits = NA)
