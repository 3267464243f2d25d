# Writes reference.json. Run it in this directory.
library(fixest)

make_case <- function(data, formula, cluster, family = "gaussian", ...) {
  list(data = data, formula = formula, cluster = cluster, family = family, ...)
}
cases <- list(
  grunfeld_lags = make_case("sampling/data/Grunfeld", "invest ~ lag(value, 2) + capital | firm + year", "firm", time = "year"),
  fatalities_weights = make_case("sampling/data/Fatalities", "I(1e4*fatal/pop) ~ beertax + unemp | state + year", "state", weights = "pop"),
  crime_slopes = make_case("instruments/data/crime", "log(crmrte) ~ log(prbarr) + log(polpc) | county[year] + year", "county"),
  trade_poisson = make_case("sampling/data/trade", "Euros ~ log(dist_km) | Origin^Year + Destination^Year + Product", "Origin", "poisson"),
  epil_poisson = make_case("reference/data/epil", "y ~ I(period*log(base)) | subject + period", "subject", "poisson"),
  bacteria_logit = make_case("reference/data/bacteria", "found ~ I(week*(trt == 'placebo')) | ID + week", "ID", "binomial"),
  lectures = make_case("panel/data/lectures", "y ~ service | s + d + lectage", "s"),
  lectures_slopes = make_case("panel/data/lectures", "y ~ service | s[lectage] + d", "d", weights = "lectage"),
  lectures_poisson = make_case("panel/data/lectures", "y ~ service + lectage | s + d", "d", "poisson"),
  lectures_logit = make_case("panel/data/lectures", "I(y > 3) ~ service + lectage | s + d", "s", "binomial")
)

describe_case <- function(case) {
  data <- read.csv(file.path("..", paste0(case$data, ".csv")))
  data$w <- if (is.null(case$weights)) 1 else data[[case$weights]]
  formula <- as.formula(sub("lag(", "l(", case$formula, fixed = TRUE))
  panel <- if (!is.null(case$time)) c(case$cluster, case$time)
  arguments <- list(formula, data, weights = ~w, panel.id = panel, fixef.tol = 1e-11, fixef.iter = 1e5)
  fit <- do.call(feols, arguments)
  if (case$family != "gaussian") {
    fit <- do.call(feglm, c(arguments, family = case$family, glm.tol = 3e-13, glm.iter = 200))
    # The covariance has the weights of the last iteration but one, so the fit is restarted.
    arguments[[2]] <- data[obs(fit), ]
    fit <- do.call(feglm, c(arguments, list(family = case$family, etastart = fit$linear.predictors, glm.tol = 3e-13)))
  }
  none <- ssc(K.adj = FALSE, G.adj = FALSE)
  covariances <- list(
    HC0 = vcov(fit, vcov = "hetero", ssc = none),
    CR0 = vcov(fit, vcov = reformulate(case$cluster), ssc = none)
  )
  if (case$family != "gaussian") covariances$nonrobust <- vcov(fit, vcov = "iid", ssc = none)
  extra <- list(nobs = nobs(fit), params = I(unname(coef(fit))))
  if (case$family == "gaussian" && !grepl("[", case$formula, fixed = TRUE)) {
    covariances$nonrobust <- vcov(fit, vcov = "iid")
    covariances$HC1 <- vcov(fit, vcov = "hetero")
    covariances$CR1 <- vcov(fit, vcov = reformulate(case$cluster))
  }
  c(case, extra, list(covariances = lapply(covariances, function(matrix) unname(unclass(matrix))[, , drop = FALSE])))
}

jsonlite::write_json(lapply(cases, describe_case), "reference.json", digits = NA, auto_unbox = TRUE)
