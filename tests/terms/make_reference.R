# Writes mgcv.json from the data in ../reference/data, whose credits are in ../reference/SOURCES.md.
library(mgcv)

read <- function(name, factors) {
  data <- read.csv(file.path("..", "reference", "data", paste0(name, ".csv")))
  data[factors] <- lapply(data[factors], factor)
  data
}

# `columns` are the linear ones to store. `ridge` columns are standardized, as wilks does.
case <- function(name, formula, theirs, columns, factors = NULL, family = "gaussian",
                 weights = NULL, ridge = NULL) {
  data <- read(name, factors)
  data$.weights <- if (is.null(weights)) 1 else data[[weights]]
  penalty <- NULL
  if (!is.null(ridge)) {
    data$R <- as.matrix(data[ridge])
    penalty <- list(R = list(diag(apply(data$R, 2, function(x) mean((x - mean(x))^2)))))
  }
  link <- switch(family, gamma = Gamma("log"), negative_binomial = nb(), family)
  fit <- gam(theirs, link, data, weights = .weights, method = "REML", paraPen = penalty,
             control = gam.control(epsilon = 1e-10, newton = list(conv.tol = 1e-8)))
  rows <- unique(round(seq(1, nrow(data), length = 25)))
  predicted <- predict(fit, data[rows, ], type = "response", se.fit = TRUE)
  random <- Filter(function(s) inherits(s, "random.effect"), fit$smooth)
  list(
    data = name, formula = formula, family = family, weights = weights, names = I(names(columns)),
    coef = I(unname(coef(fit)[columns])), se = I(unname(sqrt(diag(vcov(fit)))[columns])),
    edf = sum(fit$edf),
    term_edf = I(vapply(fit$smooth, function(s) sum(fit$edf[s$first.para:s$last.para]), 0)),
    std_dev = I(vapply(random, function(s) sqrt(fit$sig2 / fit$sp[[s$label]] * s$S.scale), 0)),
    rows = rows - 1, fitted = as.vector(predicted$fit), fitted_se = as.vector(predicted$se.fit)
  )
}

one <- c(Intercept = "(Intercept)")
cases <- list(
  by_factor = case("ChickWeight", "log(weight) ~ C(Diet) + s(Time, by=C(Diet), k=8)",
    log(weight) ~ Diet + s(Time, by = Diet, k = 8, bs = "ps"),
    c(one, "C(Diet)[T.2]" = "Diet2", "C(Diet)[T.4]" = "Diet4"), "Diet"),
  by_factor_cr = case("Sitka", "size ~ treat + s(Time, by=treat, k=5, bs='cr')",
    size ~ treat + s(Time, by = treat, k = 5, bs = "cr"), c("treat[T.ozone]" = "treatozone"), "treat"),
  by_factor_binomial = case("birthwt", "low ~ C(smoke) + s(lwt, by=C(smoke), k=6)",
    low ~ smoke + s(lwt, by = smoke, k = 6, bs = "ps"), c("C(smoke)[T.1]" = "smoke1"), "smoke", "binomial"),
  by_number = case("airquality", "log(Ozone) ~ Solar.R + s(Temp, k=8) + s(Temp, by=Wind, k=8)",
    log(Ozone) ~ Solar.R + s(Temp, k = 8, bs = "ps") + s(Temp, by = Wind, k = 8, bs = "ps"),
    c(one, Solar.R = "Solar.R")),
  by_number_fixed = case("airquality", "log(Ozone) ~ s(Temp, by=Wind, k=8, sp=30)",
    log(Ozone) ~ s(Temp, by = Wind, k = 8, bs = "ps", sp = 30), one),
  tensor = case("airquality", "log(Ozone) ~ Solar.R + te(Wind, Temp, k=5)",
    log(Ozone) ~ Solar.R + te(Wind, Temp, k = 5, bs = "ps"), c(one, Solar.R = "Solar.R")),
  tensor_large = case("quakes", "depth ~ mag + te(lat, long, k=c(7, 9))",
    depth ~ mag + te(lat, long, k = c(7, 9), bs = "ps"), c(one, mag = "mag")),
  tensor_cr_gamma = case("airquality", "Ozone ~ Solar.R + te(Wind, Temp, k=5, bs='cr')",
    Ozone ~ Solar.R + te(Wind, Temp, k = 5), c(one, Solar.R = "Solar.R"), family = "gamma"),
  tensor_cyclic = case("airquality", "log(Ozone) ~ Wind + te(Temp, Day, k=6, bs=c('cr', 'cc'), period=30)",
    log(Ozone) ~ Wind + te(Temp, Day, k = 6, bs = c("cr", "cc")), c(one, Wind = "Wind")),
  tensor_three = case("quakes", "stations ~ te(mag, depth, lat, k=4, bs='cr')",
    stations ~ te(mag, depth, lat, k = 4), one, family = "poisson"),
  interaction = case("airquality", "log(Ozone) ~ s(Wind, k=8) + s(Temp, k=8) + ti(Wind, Temp, k=5)",
    log(Ozone) ~ s(Wind, k = 8, bs = "ps") + s(Temp, k = 8, bs = "ps") + ti(Wind, Temp, k = 5, bs = "ps"), one),
  interaction_cr = case("quakes", "depth ~ mag + ti(lat, k=6, bs='cr') + ti(long, k=6, bs='cr') + ti(lat, long, k=6, bs='cr')",
    depth ~ mag + ti(lat, k = 6) + ti(long, k = 6) + ti(lat, long, k = 6), c(one, mag = "mag")),
  thin_plate = case("mcycle", "accel ~ s(times, k=20, bs='tp')", accel ~ s(times, k = 20), one),
  thin_plate_by = case("ChickWeight", "log(weight) ~ C(Diet) + s(Time, by=C(Diet), k=6, bs='tp')",
    log(weight) ~ Diet + s(Time, by = Diet, k = 6), c("C(Diet)[T.2]" = "Diet2"), "Diet"),
  thin_plate_map = case("quakes", "depth ~ mag + s(long, lat, k=60)",
    depth ~ mag + s(long, lat, k = 60), c(one, mag = "mag")),
  thin_plate_poisson = case("quakes", "stations ~ mag + s(long, lat, k=30)",
    stations ~ mag + s(long, lat, k = 30), c(one, mag = "mag"), family = "poisson"),
  thin_plate_three = case("airquality", "log(Ozone) ~ Solar.R + s(Wind, Temp, Day, k=30)",
    log(Ozone) ~ Solar.R + s(Wind, Temp, Day, k = 30), c(one, Solar.R = "Solar.R")),
  random = case("ChickWeight", "log(weight) ~ C(Diet) + s(Time, k=8) + re(Chick)",
    log(weight) ~ Diet + s(Time, k = 8, bs = "ps") + s(Chick, bs = "re"),
    c(one, "C(Diet)[T.3]" = "Diet3"), c("Diet", "Chick")),
  random_absorbed = case("Sitka", "size ~ treat + s(Time, k=5) + re(tree)",
    size ~ treat + s(Time, k = 5, bs = "ps") + s(tree, bs = "re"),
    c(one, "treat[T.ozone]" = "treatozone"), c("treat", "tree")),
  random_crossed = case("Sitka", "size ~ treat + re(Time) + re(tree)",
    size ~ treat + s(Time, bs = "re") + s(tree, bs = "re"),
    c(one, "treat[T.ozone]" = "treatozone"), c("treat", "tree", "Time")),
  random_weighted = case("Sitka", "size ~ Time + re(tree)", size ~ Time + s(tree, bs = "re"),
    c(one, Time = "Time"), "tree", weights = "Time"),
  ridge = case("mtcars", "mpg ~ wt + ridge(cyl, disp, hp, drat, qsec)", mpg ~ wt + R,
    c(one, wt = "wt", cyl = "Rcyl", hp = "Rhp"), ridge = c("cyl", "disp", "hp", "drat", "qsec")),
  ridge_binomial = case("birthwt", "low ~ smoke + ridge(age, lwt, ptl, ht, ui)", low ~ smoke + R,
    c(one, smoke = "smoke", lwt = "Rlwt"), family = "binomial", ridge = c("age", "lwt", "ptl", "ht", "ui"))
)
cases <- lapply(cases, function(each) c(each, mgcv = as.character(packageVersion("mgcv"))))
jsonlite::write_json(cases, "mgcv.json", auto_unbox = TRUE, digits = I(9), null = "null", pretty = TRUE)
