# Writes data/*.csv, linear.json and smooth.json. Run `Rscript make_reference.R` in this folder.
suppressPackageStartupMessages({
  library(estimatr)
  library(mgcv)
  library(sandwich)
})
invisible(Sys.setlocale("LC_COLLATE", "C"))  # order levels as Python does

sources <- list(
  airquality = na.omit(airquality),
  bacteria = with(MASS::bacteria, data.frame(found = as.integer(y == "y"), trt, week, ID)),
  birthwt = MASS::birthwt,
  ChickWeight = ChickWeight,
  cpus = MASS::cpus[c("perf", "syct", "mmax", "cach")],
  # Subject 58 had no seizure, so that its fixed effect has no finite estimate.
  epil = subset(MASS::epil, subject != 58, c(y, trt, base, age, subject, period)),
  Insurance = MASS::Insurance,
  mcycle = MASS::mcycle,
  menarche = MASS::menarche,
  mtcars = mtcars,
  Pima = with(MASS::Pima.tr, data.frame(diabetic = as.integer(type == "Yes"), glu, bmi, ped, age)),
  quakes = head(quakes, 300),
  ships = subset(MASS::ships, service > 0),
  Sitka = MASS::Sitka,
  trees = trees,
  warpbreaks = warpbreaks
)
path_of <- function(name) file.path("data", paste0(name, ".csv"))
for (name in names(sources)) write.csv(sources[[name]], path_of(name), row.names = FALSE, quote = FALSE)

# Formulas are written for wilks. These make R read them, and name coefficients alike.
C <- factor
contr.bracketed <- function(n, ...) {
  coding <- contr.treatment(n, ...)
  colnames(coding) <- sprintf("[T.%s]", colnames(coding))
  coding
}
options(contrasts = c("contr.bracketed", "contr.poly"))
wilks_names <- function(names) {
  sub("^(C\\(\\w+\\))(\\w+)$", "\\1[\\2]", sub("(Intercept)", "Intercept", names, fixed = TRUE))
}
named <- function(values) as.list(setNames(values, wilks_names(names(values))))
errors <- function(covariance) sqrt(diag(covariance))

case <- function(data, formula, family = "gaussian", ...) {
  list(data = data, formula = formula, family = family, options = list(...))
}

# The arguments that lm, glm and gam share.
model_arguments <- function(case) {
  data <- read.csv(path_of(case$data))
  text <- gsub("True", "TRUE", gsub("k=", "bs='ps', k=", case$formula))
  trials <- case$options$trials
  if (!is.null(trials)) text <- sub("^(\\w+)", sprintf("cbind(\\1, %s - \\1)", trials), text)
  arguments <- list(formula = as.formula(text, env = globalenv()), data = data)
  if (!is.null(case$options$var_weights)) arguments$weights <- data[[case$options$var_weights]]
  arguments
}

family_of <- function(case) {
  switch(case$family,
    gaussian = gaussian(), poisson = poisson(), gamma = Gamma("log"), binomial(case$family)
  )
}

fit_linear <- function(case) {
  arguments <- model_arguments(case)
  if (case$family == "gaussian") return(do.call(lm, arguments))
  arguments <- c(arguments, list(family = family_of(case), epsilon = 1e-15, maxit = 100))
  # glm stops on the deviance and keeps the weights of its last step but one, so restart it.
  for (again in 1:6) {
    model <- suppressWarnings(do.call(glm, arguments))
    arguments$start <- coef(model)
  }
  model
}

# The working linear model, with rows premultiplied by the root of their weights.
working_model <- function(model) {
  weight <- if (is.null(model$weights)) 1 else model$weights
  design <- model.matrix(model)
  list(x = design * sqrt(weight), y = drop(design %*% coef(model) + model$residuals) * sqrt(weight))
}

estimatr_cr2 <- function(working, clusters) {
  robust <- lm_robust(working$y ~ 0 + working$x, se_type = "CR2", clusters = clusters)
  setNames(robust$std.error, colnames(working$x))
}

# Plain CR3 is the sum of squared shifts from leaving each unit out of the working model. Where a
# unit alone identifies a fixed effect it is defined for the other coefficients only.
deletion_errors <- function(working, unit, keep) {
  whole <- lm.fit(working$x, working$y)$coefficients
  shifts <- sapply(unique(unit), function(left_out) {
    kept <- unit != left_out
    (lm.fit(working$x[kept, ], working$y[kept])$coefficients - whole)[keep]
  })
  setNames(sqrt(rowSums(matrix(shifts, length(keep))^2)), keep)
}

robust_errors <- function(case, model, slopes) {
  working <- working_model(model)
  arguments <- model_arguments(case)
  if (is.null(case$options$cluster)) {
    result <- lapply(c(HC0 = "HC0", HC1 = "HC1"), function(type) {
      errors(suppressWarnings(vcovHC(model, type)))
    })
    if (max(hatvalues(model)) > 1 - 1e-8) {
      # estimatr's HC2 is NaN when a leverage rounds above 1; its CR2 of single rows is the same sum.
      result$HC2 <- estimatr_cr2(working, seq_along(working$y))
      result$HC3 <- deletion_errors(working, seq_along(working$y), slopes)
    } else {
      result$HC2 <- errors(vcovHC(model, "HC2"))
      result$HC3 <- errors(vcovHC(model, "HC3"))
    }
    return(result)
  }
  unit <- arguments$data[[case$options$cluster]]
  result <- list(
    CR0 = errors(vcovCL(model, unit, type = "HC0", cadjust = FALSE)),
    CR1 = errors(vcovCL(model, unit, type = "HC1")),
    CR2 = if (case$family == "gaussian") {
      do.call(lm_robust, c(arguments, list(clusters = unit, se_type = "CR2")))$std.error
    } else {
      estimatr_cr2(working, unit)
    }
  )
  if (length(slopes) < ncol(working$x) && is_nested(model, unit)) {
    # With fixed effects nested in clusters, the errors of the effects themselves may be zero.
    result <- lapply(result, function(values) values[values > 1e-6 * errors(vcov(model))])
    result$CR3 <- deletion_errors(working, unit, slopes)
  } else {
    # sandwich's two factors, (G - 1)/G and G/(G - 1), cancel.
    plain <- vcovCL(lm(working$y ~ 0 + working$x), unit, type = "HC3")
    result$CR3 <- setNames(errors(plain), colnames(working$x))
  }
  result
}

is_nested <- function(model, unit) {
  factors <- model$model[names(model$xlevels)]
  any(sapply(factors, function(level) any(rowSums(table(level, unit) > 0) == 1)))
}

profile_intervals <- function(model, which) {
  if (inherits(model, "glm")) {
    model$control$epsilon <- 1e-13
    model <- suppressWarnings(profile(model, which, del = 0.05, maxsteps = 100))
  }
  ends <- matrix(confint(model, which), ncol = 2)
  list(lower = named(setNames(ends[, 1], which)), upper = named(setNames(ends[, 2], which)))
}

linear_reference <- function(case) {
  model <- fit_linear(case)
  coefficients <- names(coef(model))
  large <- names(Filter(function(levels) length(levels) > 50, model$xlevels))
  absorbed <- coefficients[sub("\\[.*", "", coefficients) %in% large]
  slopes <- grep("^\\(Intercept\\)$|^C\\(\\w+\\)[^:]*$", coefficients, value = TRUE, invert = TRUE)
  all_errors <- c(list(nonrobust = errors(vcov(model))), robust_errors(case, model, slopes))
  c(case, list(
    nobs = nobs(model),
    params = named(coef(model)),
    absorbed = I(absorbed),
    errors = lapply(all_errors, named),
    profile = profile_intervals(model, setdiff(coefficients, absorbed)),
    fitted = unname(fitted(model))
  ))
}

smooth_reference <- function(case) {
  arguments <- model_arguments(case)
  control <- gam.control(epsilon = 1e-10, newton = list(conv.tol = 1e-8))
  model <- do.call(gam, c(arguments, list(family = family_of(case), method = "REML", control = control)))
  linear <- seq_len(model$nsdf)
  beyond <- do.call(rbind, lapply(model$smooth, function(smooth) {
    ends <- range(arguments$data[[smooth$term]])
    rows <- arguments$data[1:4, ]
    rows[[smooth$term]] <- rep(ends, each = 2) + diff(ends) * c(-0.1, -0.02, 0.02, 0.1)
    rows
  }))
  predicted <- function(data) {
    result <- predict(model, data, type = "response", se.fit = TRUE)
    list(value = as.vector(result$fit), error = as.vector(result$se.fit))
  }
  c(case, list(
    params = named(coef(model)[linear]),
    errors = named(errors(vcov(model))[linear]),
    edf = sum(model$edf),
    fitted = predicted(arguments$data),
    beyond = c(list(data = as.list(beyond)), predicted(beyond))
  ))
}

linear_cases <- list(
  transforms = case("airquality", "log(Ozone) ~ Solar.R + sqrt(Wind) + Temp + I(Temp^2)"),
  interaction = case("mtcars", "mpg ~ wt * C(cyl) + hp"),
  no_intercept = case("trees", "Volume ~ 0 + Girth + Height"),
  no_intercept_factor = case("mtcars", "mpg ~ 0 + C(gear) + wt"),
  gaussian_offset = case("trees", "log(Volume) ~ log(Girth) + offset(log(Height))"),
  gaussian_weights = case("quakes", "mag ~ depth + lat", var_weights = "stations"),
  leverage_one = case("mtcars", "mpg ~ wt + hp + C(carb)"),
  gaussian_absorbed = case("Sitka", "size ~ log(Time) + C(tree)"),
  logit = case("birthwt", "low ~ age + lwt + C(race) + smoke", "logit"),
  probit = case("Pima", "diabetic ~ glu + bmi + log(ped) + age", "probit"),
  cloglog = case("birthwt", "low ~ lwt + smoke * ui", "cloglog"),
  logit_trials = case("menarche", "Menarche ~ Age", "logit", trials = "Total"),
  probit_trials = case("menarche", "Menarche ~ log(Age)", "probit", trials = "Total"),
  poisson_factors = case("warpbreaks", "breaks ~ wool * tension", "poisson"),
  poisson_offset = case("Insurance", "Claims ~ C(District) + Group + Age + offset(log(Holders))", "poisson"),
  poisson_weights = case("quakes", "stations ~ mag + lat", "poisson", var_weights = "depth"),
  poisson_absorbed = case("epil", "y ~ period + C(subject)", "poisson"),
  gamma = case("trees", "Volume ~ log(Girth) + log(Height)", "gamma"),
  gamma_weights = case("airquality", "Ozone ~ Wind + Temp", "gamma", var_weights = "Day"),
  clustered_gaussian = case("ChickWeight", "weight ~ Time * C(Diet)", cluster = "Chick"),
  clustered_weights = case("epil", "sqrt(y) ~ trt + log(base) + age", cluster = "subject", var_weights = "period"),
  clustered_logit = case("bacteria", "found ~ trt + week", "logit", cluster = "ID"),
  clustered_probit = case("bacteria", "found ~ trt + week", "probit", cluster = "ID"),
  clustered_poisson = case("ships", "incidents ~ year + period + offset(log(service))", "poisson", cluster = "type"),
  clustered_gamma = case("airquality", "Ozone ~ Wind + Temp", "gamma", cluster = "Day"),
  nested = case("airquality", "Ozone ~ Wind + Temp + C(Month)", cluster = "Month"),
  nested_absorbed = case("Sitka", "size ~ Time + I(Time^2) + C(tree)", cluster = "tree"),
  nested_absorbed_poisson = case("epil", "y ~ period + C(subject)", "poisson", cluster = "subject"),
  crossed = case("ChickWeight", "weight ~ C(Diet) + C(Time)", cluster = "Chick"),
  crossed_absorbed = case("Sitka", "size ~ log(Time) + C(tree)", cluster = "Time"),
  crossed_absorbed_poisson = case("epil", "y ~ period + C(subject)", "poisson", cluster = "period")
)

smooth_cases <- list(
  gaussian_one = case("mcycle", "accel ~ s(times, k=20)"),
  gaussian_two = case("airquality", "log(Ozone) ~ Solar.R + s(Wind, k=10) + s(Temp, k=10)"),
  gaussian_factor = case("birthwt", "bwt ~ smoke + C(race) + s(age, k=8) + s(lwt, k=8)"),
  gaussian_weights = case("quakes", "mag ~ lat + s(depth, k=10)", var_weights = "stations"),
  gaussian_few_values = case("ChickWeight", "log(weight) ~ C(Diet) + s(Time, k=7)"),
  given_strength = case("mcycle", "accel ~ s(times, k=15, sp=0.5)"),
  one_given_strength = case("airquality", "Ozone ~ Solar.R + s(Wind, k=10, sp=20) + s(Temp, k=10)"),
  unpenalized = case("trees", "Volume ~ Height + s(Girth, k=6, fx=True)"),
  logit_three = case("Pima", "diabetic ~ glu + s(age, k=8) + s(bmi, k=8) + s(ped, k=8)", "logit"),
  probit = case("Pima", "diabetic ~ glu + bmi + s(age, k=10)", "probit"),
  cloglog = case("birthwt", "low ~ smoke + ht + s(lwt, k=8)", "cloglog"),
  logit_trials = case("menarche", "Menarche ~ s(Age, k=10)", "logit", trials = "Total"),
  poisson_three = case("quakes", "stations ~ lat + s(mag, k=8) + s(depth, k=10) + s(long, k=10)", "poisson"),
  poisson_offset = case("epil", "y ~ trt + period + s(age, k=8) + offset(log(base))", "poisson"),
  poisson_unpenalized = case("quakes", "stations ~ s(mag, k=6, fx=True) + s(depth, k=10)", "poisson"),
  gamma_one = case("trees", "Volume ~ Height + s(Girth, k=8)", "gamma"),
  gamma_two = case("airquality", "Ozone ~ Solar.R + s(Wind, k=10) + s(Temp, k=10)", "gamma"),
  gamma_transforms = case("cpus", "perf ~ log(syct) + log(mmax) + s(cach, k=8)", "gamma")
)

# One case a line, with 17 significant digits so that every number survives the trip.
write_cases <- function(cases, path) {
  encoded <- sapply(cases, function(case) {
    case$options <- setNames(case$options, as.character(names(case$options)))
    jsonlite::toJSON(case, auto_unbox = TRUE, digits = I(17))
  })
  writeLines(c("{", paste0('"', names(cases), '": ', encoded, collapse = ",\n"), "}"), path)
}
write_cases(lapply(linear_cases, linear_reference), "linear.json")
write_cases(lapply(smooth_cases, smooth_reference), "smooth.json")
