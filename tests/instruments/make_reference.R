# Writes reference.json from the tables in data/. Run it in this directory.
suppressMessages({library(fixest); library(AER); library(sandwich)})

cases <- list(
  mroz = list(
    data = "mroz", formula = "lwage ~ exper + I(exper^2) | educ ~ motheduc + fatheduc + huseduc",
    ivreg = "lwage ~ exper + I(exper^2) + educ | exper + I(exper^2) + motheduc + fatheduc + huseduc"
  ),
  fish = list(
    data = "fish", formula = "ltotqty ~ mon + tues + wed + thurs | lavgprc ~ wave2",
    ivreg = "ltotqty ~ mon + tues + wed + thurs + lavgprc | mon + tues + wed + thurs + wave2"
  ),
  cigarettes = list(
    data = "cigarettes", cluster = "state", weights = "population",
    formula = "log(packs) ~ log(income/population/cpi) | log(price/cpi) ~ I((taxs - tax)/cpi) + I(tax/cpi)",
    ivreg = "log(packs) ~ log(income/population/cpi) + log(price/cpi) | log(income/population/cpi) + I((taxs - tax)/cpi) + I(tax/cpi)"
  ),
  crime = list(
    data = "crime", cluster = "county",
    formula = "log(crmrte) ~ log(prbconv) + log(density) | county + year | log(prbarr) + log(polpc) ~ log(taxpc) + log(mix)"
  )
)

describe_case <- function(case) {
  data <- read.csv(file.path("data", paste0(case$data, ".csv")))
  data$w <- if (is.null(case$weights)) 1 else data[[case$weights]]
  fit <- feols(as.formula(case$formula), data, weights = ~w, fixef.tol = 1e-11)
  # fixest lists the endogenous variables first, and wilks last.
  order <- order(startsWith(names(coef(fit)), "fit_"))
  extract <- function(...) unname(vcov(fit, ...)[order, order])
  none <- ssc(K.adj = FALSE, G.adj = FALSE)
  covariances <- list(
    nonrobust = extract(vcov = "iid"), HC0 = extract(vcov = "hetero", ssc = none),
    HC1 = extract(vcov = "hetero")
  )
  robust <- "hetero"
  if (!is.null(case$cluster)) {
    robust <- reformulate(case$cluster)
    covariances$CR0 <- extract(vcov = robust, ssc = none)
  }
  fit <- summary(fit, vcov = robust)
  get_statistics <- function(type) unname(sapply(fitstat(fit, type), function(each) each$stat))
  result <- list(
    formula = case$formula, cluster = case$cluster, weights = case$weights,
    estimates = unname(coef(fit)[order]), covariances = covariances,
    f_statistic = I(get_statistics("ivwald1")), fitted = unname(head(predict(fit, data), 5))
  )
  if (is.null(case$ivreg)) return(result)
  peer <- ivreg(as.formula(case$ivreg), data = data, weights = w)
  diagnostics <- summary(peer, diagnostics = TRUE)$diagnostics
  result$ivreg <- list(estimates = unname(coef(peer)), nonrobust = unname(vcov(peer)))
  if (!is.null(case$cluster)) result$covariances$CR1 <- extract(vcov = robust)
  result$classical_f <- diagnostics["Weak instruments", "statistic"]
  if (is.na(diagnostics["Sargan", "statistic"])) return(result)
  result$sargan <- diagnostics["Sargan", "statistic"]
  # Hansen's J by its definition: two-step GMM, weighted by the scores of the first step.
  x <- model.matrix(peer, "regressors"); z <- model.matrix(peer, "instruments") * data$w
  y <- model.response(model.frame(peer))
  units <- if (is.null(case$cluster)) seq_along(y) else data[[case$cluster]]
  root <- chol(crossprod(rowsum(z * drop(y - x %*% coef(peer)), units)))
  whiten <- function(columns) backsolve(root, crossprod(z, columns), transpose = TRUE)
  result$hansen <- sum(lm.fit(whiten(x), whiten(y))$residuals^2)
  result
}

jsonlite::write_json(
  lapply(cases, describe_case), "reference.json", digits = I(13), auto_unbox = TRUE, null = "null"
)
