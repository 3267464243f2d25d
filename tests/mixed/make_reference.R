# Writes data/*.csv and lme4.json. The credits are in SOURCES.md.
suppressMessages(library(lme4))

tables <- list(
  sleepstudy = sleepstudy, Dyestuff2 = Dyestuff2, Penicillin = Penicillin, Pastes = Pastes[1:3],
  cbpp = cbpp, grouseticks = grouseticks[c("TICKS", "BROOD", "LOCATION", "YEAR", "HEIGHT")],
  Orthodont = nlme::Orthodont, Oats = nlme::Oats, Machines = nlme::Machines, Pixel = nlme::Pixel,
  Loblolly = Loblolly
)
for (name in names(tables)) {
  write.csv(tables[[name]], file.path("data", paste0(name, ".csv")), row.names = FALSE)
}

read <- function(name) {
  directory <- if (name %in% names(tables)) "data" else file.path("..", "reference", "data")
  read.csv(file.path(directory, paste0(name, ".csv")))
}

# lme4's default optimizer stops early, so the reference is refitted to a tight tolerance.
case <- function(name, formula, family = "gaussian", nodes = 1, link = NULL) {
  data <- read(name)
  for (group in all.vars(lapply(reformulas::findbars(as.formula(formula)), `[[`, 3) |>
    Reduce(f = function(a, b) call("+", a, b)))) data[[group]] <- factor(data[[group]])
  tight <- list(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-11, maxfun = 1e5))
  fit_with <- function(options) {
    if (family == "gaussian") return(lmer(formula, data, control = do.call(lmerControl, options)))
    if (length(options)) options$tolPwrss <- 1e-13
    glmer(formula, data, do.call(family, as.list(link)), do.call(glmerControl, options), nAGQ = nodes)
  }
  warned <- FALSE
  default <- withCallingHandlers(suppressMessages(fit_with(list())), warning = function(w) {
    warned <<- TRUE
    invokeRestart("muffleWarning")
  })
  fit <- suppressWarnings(suppressMessages(fit_with(tight)))
  effects <- as.data.frame(ranef(fit))
  effects <- effects[effects$grpvar == effects$grpvar[1] & effects$term == effects$term[1], ]
  rows <- unique(round(seq(1, nrow(data), length = 10)))
  list(
    data = name, formula = formula, family = family, link = link, nodes = nodes, warned = warned,
    singular = isSingular(fit), coef = I(unname(fixef(fit))),
    se = I(unname(sqrt(diag(as.matrix(suppressWarnings(vcov(fit))))))),
    components = I(as.data.frame(VarCorr(fit))$sdcor), llf = as.numeric(logLik(fit)),
    default_llf = as.numeric(logLik(default)), group = sub("\\.1$", "", effects$grpvar[1]),
    levels = I(head(as.character(effects$grp))), effects = I(head(effects$condval)),
    effect_errors = I(head(effects$condsd)), rows = rows - 1, fitted = unname(fitted(fit)[rows])
  )
}

cases <- list(
  slopes = case("sleepstudy", "Reaction ~ Days + (Days | Subject)"),
  uncorrelated = case("sleepstudy", "Reaction ~ Days + (Days || Subject)"),
  zero_variance = case("Dyestuff2", "Yield ~ 1 + (1 | Batch)"),
  crossed = case("Penicillin", "diameter ~ 1 + (1 | plate) + (1 | sample)"),
  nested = case("Pastes", "strength ~ 1 + (1 | batch/cask)"),
  between = case("Orthodont", "distance ~ age * Sex + (1 + age | Subject)"),
  perfect_correlation = case("Oats", "yield ~ nitro + (1 | Variety:Block) + (nitro | Block)"),
  factor_slopes = case("Machines", "score ~ Machine + (0 + Machine | Worker)"),
  nested_slopes = case("Pixel", "pixel ~ day + I(day^2) + (day | Dog) + (1 | Side:Dog)"),
  quadratic = case("ChickWeight", "weight ~ Time + I(Time^2) + (Time + I(Time^2) | Chick)"),
  large_origin = case("Sitka", "size ~ Time + treat + (Time | tree)"),
  trials = case("cbpp", "cbind(incidence, size - incidence) ~ factor(period) + (1 | herd)", "binomial", 25),
  binary = case("bacteria", "found ~ week + (1 | ID)", "binomial", 25),
  probit = case("bacteria", "found ~ week + (1 | ID)", "binomial", 25, "probit"),
  counts = case("epil", "y ~ log(base) + (1 | subject)", "poisson", 25),
  nested_counts = case("grouseticks", "TICKS ~ factor(YEAR) + I(HEIGHT/100 - 4) + (1 | BROOD) + (1 | LOCATION)", "poisson")
)

fit <- glmer(y ~ log(base) + (1 | subject), read("epil"), poisson, nAGQ = 25)
profile <- unname(confint(profile(fit, which = "theta_", delta = 0.05)))
fit <- nlme::nlme(
  height ~ SSasymp(age, Asym, R0, lrc), read("Loblolly"), Asym + R0 + lrc ~ 1, Asym ~ 1, ~Seed,
  start = c(103, -8.5, -3.3), method = "REML", control = list(tolerance = 1e-9, pnlsTol = 1e-6)
)
nonlinear <- list(
  coef = unname(nlme::fixef(fit)), se = unname(sqrt(diag(vcov(fit)))),
  components = as.numeric(nlme::VarCorr(fit)[, "StdDev"]), fitted = unname(fitted(fit)[1:10])
)
references <- list(cases = cases, count_profile = as.vector(profile), nonlinear = nonlinear)
jsonlite::write_json(references, "lme4.json",
                     auto_unbox = TRUE, digits = 10, null = "null", na = "null")
