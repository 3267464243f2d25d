# Writes data/*.csv and reference.json. Run `Rscript make_reference.R` in this directory.
suppressPackageStartupMessages({
  library(fixest)
  library(survey)
})
invisible(Sys.setlocale("LC_COLLATE", "C"))  # order levels as Python does
options(survey.lonely.psu = "adjust")
data(api, nhanes, scd, package = "survey")
data(Grunfeld, Fatalities, package = "AER")
data(trade, package = "fixest")

schools <- c("api00", "ell", "meals", "avg.ed", "enroll", "stype", "awards", "dnum", "pw", "fpc")
sources <- list(
  apistrat = apistrat[schools],
  apiclus1 = apiclus1[schools],
  nhanes = nhanes[seq(1, nrow(nhanes), 6), ],
  scd = scd,
  Grunfeld = Grunfeld,
  Fatalities = Fatalities[c("fatal", "pop", "beertax", "unemp", "state", "year")],
  trade = transform(trade[seq(1, nrow(trade), 47), ], dist_km = round(dist_km))
)
get_path <- function(name) file.path("data", paste0(name, ".csv"))
for (name in names(sources)) write.csv(sources[[name]], get_path(name), row.names = FALSE, na = "")
tables <- sapply(names(sources), function(name) read.csv(get_path(name)), simplify = FALSE)
cases <- list()

add_case <- function(name, data, formula, family, options, model, covariances, df, replicates = NULL) {
  cases[[name]] <<- list(
    data = data, formula = formula, family = family, options = options, df = df,
    params = unname(coef(model)), replicates = replicates,
    covariances = lapply(covariances, function(v) matrix(v, nrow(v)))
  )
}

fit_survey <- function(formula, design, family) {
  family <- switch(family,
    gaussian = gaussian(), binomial = quasibinomial(), poisson = quasipoisson(), gamma = Gamma("log")
  )
  control <- glm.control(epsilon = 1e-15, maxit = 200)
  call <- bquote(svyglm(.(as.formula(formula)), design, family = .(family), control = .(control)))
  # The covariance uses the weights of the last iteration but one, so the fit is repeated.
  call$start <- unname(coef(suppressWarnings(eval(call))))
  suppressWarnings(eval(call))
}

add_survey <- function(name, data, formula, family = "gaussian", ...) {
  options <- list(...)
  as_formula <- function(role) if (!is.null(options[[role]])) reformulate(options[[role]])
  design <- svydesign(
    ids = if (is.null(options$cluster)) ~1 else as_formula("cluster"), strata = as_formula("strata"),
    weights = as_formula("sampling_weights"), fpc = as_formula("fpc"), nest = TRUE,
    data = tables[[data]]
  )
  if (!is.null(options$subpopulation)) {
    design <- eval(bquote(subset(design, .(str2lang(options$subpopulation)))))
  }
  model <- fit_survey(formula, design, family)
  df <- degf(model$survey.design)
  add_case(name, data, formula, family, options, model, list(survey = vcov(model)), list(survey = df))
}

add_survey("strata", "apistrat", "api00 ~ ell + meals", strata = "stype", sampling_weights = "pw")
add_survey("mean_with_implied_weights", "apistrat", "api00 ~ 1", strata = "stype", fpc = "fpc")
add_survey("subpopulation_of_rows", "apistrat", "enroll ~ meals", "gamma",
  strata = "stype", fpc = "fpc", sampling_weights = "pw", subpopulation = "awards == 'Yes' & ell > 5"
)
add_survey("repeated_unit_labels", "apistrat", "api00 ~ ell", strata = "stype", cluster = "dnum", sampling_weights = "pw")
add_survey("single_unit_strata", "apistrat", "api00 ~ ell", strata = "dnum", sampling_weights = "pw")
add_survey("clusters_with_fpc", "apiclus1", "api00 ~ avg.ed + stype", cluster = "dnum", fpc = "fpc", sampling_weights = "pw")
add_survey("subpopulation_of_clusters", "apiclus1", "enroll ~ meals", "poisson",
  cluster = "dnum", sampling_weights = "pw", subpopulation = "stype == 'H'"
)
nhanes_design <- list(strata = "SDMVSTRA", cluster = "SDMVPSU", sampling_weights = "WTMEC2YR")
do.call(add_survey, c(list("nhanes", "nhanes", "HI_CHOL ~ factor(race) + RIAGENDR", "binomial"), nhanes_design))
do.call(add_survey, c(
  list("nhanes_absent_units", "nhanes", "HI_CHOL ~ 1", subpopulation = "race == 3 & RIAGENDR == 2"),
  nhanes_design
))

add_replicates <- function(name, data, formula, family, design, type, ...) {
  designs <- lapply(c(survey = FALSE, survey_mse = TRUE), function(mse) {
    suppressWarnings(as.svrepdesign(design, type, mse = mse, ...))
  })
  models <- lapply(designs, fit_survey, formula = formula, family = family)
  replicated <- designs$survey
  options <- list(replicate_scale = replicated$scale * replicated$rscales)
  replicates <- unname(cbind(weights(replicated, "sampling"), weights(replicated, "analysis")))
  df <- list(survey = degf(replicated), survey_mse = degf(replicated))
  add_case(name, data, formula, family, options, models$survey, lapply(models, vcov), df, replicates)
}

districts <- svydesign(~dnum, weights = ~ round(pw), data = tables$apiclus1)
add_replicates("jackknife", "apiclus1", "I(awards == 'Yes') ~ ell", "binomial", districts, "JK1")
stations <- svydesign(~ambulance, strata = ~ESA, weights = ~ESA, nest = TRUE, data = tables$scd)
add_replicates("fay", "scd", "alive ~ arrests", "gaussian", stations, "Fay", fay.rho = 0.3)

add_fixest <- function(name, data, formula, family, cluster, time = NULL) {
  model <- feglm(as.formula(formula), tables[[data]], family, glm.tol = 1e-12, fixef.tol = 1e-11, glm.iter = 100, notes = FALSE)
  if (family == "gaussian") model <- feols(as.formula(formula), tables[[data]], fixef.tol = 1e-11)
  unadjusted <- ssc(K.adj = FALSE, G.adj = FALSE)
  compute <- function(type, ...) vcov(model, type, vcov_fix = FALSE, attr = TRUE, ...)
  covariances <- list(CR0 = compute(reformulate(cluster), ssc = unadjusted), CR1 = compute(reformulate(cluster)))
  if (!is.null(time)) covariances$DK <- compute(reformulate(time, "DK"))
  options <- c(list(cluster = I(cluster)), if (!is.null(time)) list(time = time))
  add_case(name, data, formula, family, options, model, covariances, lapply(covariances, attr, "df.t"))
}

add_fixest("two_way", "Grunfeld", "invest ~ value + capital", "gaussian", c("firm", "year"))
add_fixest("panel", "Grunfeld", "invest ~ value + capital", "gaussian", "firm", "year")
add_fixest("two_way_counts", "Fatalities", "fatal ~ beertax + unemp + log(pop)", "poisson", c("state", "year"))
add_fixest("three_way", "trade", "log(Euros) ~ log(dist_km)", "gaussian", c("Origin", "Destination", "Product"))
add_fixest("two_way_effects", "Fatalities", "log(fatal) ~ beertax + unemp | state + year", "gaussian", c("state", "year"))
add_fixest("one_way_effects", "Fatalities", "log(fatal) ~ beertax | state + year", "gaussian", "state")
add_fixest("panel_effects", "Grunfeld", "invest ~ value + capital | firm + year", "gaussian", "firm", "year")
add_fixest("gravity", "trade", "Euros ~ log(dist_km) | Origin + Destination + Year", "poisson", c("Origin", "Destination"))

jsonlite::write_json(cases, "reference.json", auto_unbox = TRUE, digits = I(15), null = "null")
