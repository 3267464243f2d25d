# Writes likelihood_reference.json and its tables in data/. Run `Rscript make_likelihood_reference.R`
# in this directory. Parameters are stored in the order of wilks's table.
suppressPackageStartupMessages(for (package in c(
  "MASS", "survival", "mgcv", "ordinal", "nnet", "pscl", "betareg", "AER", "sandwich", "quantreg"
)) library(package, character.only = TRUE))
invisible(Sys.setlocale("LC_COLLATE", "C"))  # order levels as Python does

data(list = c(
  "wine", "BankWages", "bioChemists", "RecreationDemand", "Affairs", "PSID1976", "CreditCard",
  "GasolineYield", "FoodExpenditure"
))
tables <- list(
  wine = wine[c("rating", "temp", "contact", "judge")],
  housing = transform(housing, Sat = as.integer(Sat)),
  bank_wages = BankWages,
  biochemists = transform(bioChemists, phd = round(phd, 2))[c("art", "fem", "kid5", "phd", "ment")],
  recreation = RecreationDemand[c("trips", "quality", "ski", "income")],
  affairs = Affairs[c("affairs", "age", "yearsmarried", "rating")],
  psid = PSID1976[c("hours", "education", "age", "youngkids")],
  credit_card = transform(CreditCard, expenditure = round(expenditure, 2))[
    1:400, c("expenditure", "income", "owner")
  ],
  gasoline = GasolineYield[c("yield", "temp", "pressure")],
  food = transform(FoodExpenditure, share = round(food / income, 6))[c("share", "income", "persons")],
  veteran = veteran[c("time", "status", "karno", "celltype")],
  ovarian = ovarian[c("futime", "fustat", "age", "rx")],
  cars = cars,
  birthwt = birthwt[c("low", "smoke", "ht", "ui")]
)
for (name in names(tables)) {
  write.csv(tables[[name]], file.path("data", paste0(name, ".csv")), row.names = FALSE, quote = FALSE)
}
read_table <- function(name) {
  data <- read.csv(file.path("data", paste0(name, ".csv")), stringsAsFactors = TRUE)
  data$w <- 1 + seq_len(nrow(data)) %% 3
  data$g <- seq_len(nrow(data)) %% 10
  data
}

cases <- list()
add_case <- function(data, formula, family, params, llf, covariances, options = NULL, ...) {
  cases[[length(cases) + 1]] <<- list(
    data = data, formula = formula, family = family, options = options, arguments = list(...),
    params = unname(params), llf = as.numeric(llf), covariances = lapply(covariances, unname)
  )
}
list_covariances <- function(fit, data, order = TRUE) {
  clustered <- vcovCL(fit, cluster = data$g, type = "HC0", cadjust = FALSE)
  all <- list(nonrobust = vcov(fit), HC0 = sandwich(fit), CR0 = clustered)
  lapply(all, function(matrix) matrix[order, order])
}

for (link in c("logit", "probit")) {
  control <- list(gradTol = 1e-11, relTol = 1e-12)
  data <- read_table("wine")
  fit <- clm(ordered(rating) ~ temp + contact, data = data, link = link, control = control)
  order <- c(5:6, 1:4)
  add_case("wine", "rating ~ temp + contact", "ordinal", coef(fit)[order], logLik(fit),
           list(nonrobust = vcov(fit)[order, order]), list(link = link))
  fit <- clm(ordered(Sat) ~ Infl + Cont, data = read_table("housing"), weights = Freq, link = link,
             control = control)
  order <- c(3:5, 1:2)
  add_case("housing", "Sat ~ Infl + Cont", "ordinal", coef(fit)[order], logLik(fit),
           list(nonrobust = vcov(fit)[order, order]), list(link = link), freq_weights = "Freq")
}

fit <- multinom(factor(Sat) ~ Infl + Cont, read_table("housing"), Freq, Hess = TRUE, trace = FALSE,
                reltol = 1e-16, maxit = 1e4)
add_case("housing", "Sat ~ Infl + Cont", "multinomial", c(t(coef(fit))), logLik(fit),
         list(nonrobust = vcov(fit)), freq_weights = "Freq")
fit <- multinom(job ~ education + minority, read_table("bank_wages"), Hess = TRUE, trace = FALSE,
                reltol = 1e-16, maxit = 1e4)
add_case("bank_wages", "job ~ education + minority", "multinomial", c(t(coef(fit))), logLik(fit),
         list(nonrobust = vcov(fit)))

zero_inflated <- list(
  biochemists = c("art ~ fem + kid5 + ment", "ment"), recreation = c("trips ~ ski + income", "quality")
)
for (name in names(zero_inflated)) for (dist in c("poisson", "negbin")) {
  parts <- zero_inflated[[name]]
  data <- read_table(name)
  steps <- rep(1e-6, 5 + (name == "biochemists") + (dist == "negbin"))  # of the numerical Hessian
  fit <- zeroinfl(as.formula(paste(parts, collapse = " | ")), data, dist = dist,
                  control = zeroinfl.control(reltol = 1e-16, ndeps = steps))
  # pscl's sandwich holds the shape fixed, so only the Poisson's is comparable.
  covariances <- list(nonrobust = solve(-fit$optim$hessian))
  if (dist == "poisson") covariances <- list_covariances(fit, data)
  add_case(name, parts[1], paste0("zero_inflated_", if (dist == "negbin") "negative_binomial" else dist),
           fit$optim$par, logLik(fit), covariances, formulas = list(zero = paste("~", parts[2])))
}

tweedie <- c(psid = "hours ~ education + youngkids", credit_card = "expenditure ~ income + owner")
for (name in names(tweedie)) {
  control <- list(epsilon = 1e-13, newton = list(conv.tol = 1e-13))
  fit <- gam(as.formula(tweedie[[name]]), tw(), read_table(name), method = "ML", control = control)
  params <- c(coef(fit), log(fit$reml.scale), fit$family$getTheta(TRUE))
  # mgcv scales its covariance by a moment estimate of the dispersion, and not by the likelihood's.
  add_case(name, tweedie[[name]], "tweedie", params, -fit$gcv.ubre,
           list(nonrobust = vcov(fit) * fit$reml.scale / fit$sig2))
}

beta <- list(gasoline = c("yield ~ temp + pressure", "1"), food = c("share ~ income + persons", "persons"))
for (name in names(beta)) {
  data <- read_table(name)
  fit <- betareg(as.formula(paste(beta[[name]], collapse = " | ")), data, link.phi = "log", fstol = 1e-12)
  add_case(name, beta[[name]][1], "beta", coef(fit), logLik(fit), list_covariances(fit, data),
           formulas = list(precision = paste("~", beta[[name]][2])))
}

control <- survreg.control(rel.tolerance = 1e-14, iter.max = 200)
add_survreg <- function(name, formula, family, fit, data, options = NULL) {
  add_case(name, formula, family, c(coef(fit), log(fit$scale)), logLik(fit),
           list_covariances(fit, data), options)
}
data <- read_table("affairs")
fit <- tobit(affairs ~ age + yearsmarried + rating, right = 4, data = data, control = control)
add_survreg("affairs", "affairs ~ age + yearsmarried + rating", "tobit", fit, data, list(right = 4))
data <- read_table("psid")
fit <- tobit(hours ~ education + age + youngkids, data = data, control = control)
add_survreg("psid", "hours ~ education + age + youngkids", "tobit", fit, data)
times <- c(veteran = "Surv(time, status) ~ karno + celltype", ovarian = "Surv(futime, fustat) ~ age + rx")
for (name in names(times)) for (dist in c("weibull", "lognormal", "loglogistic")) {
  data <- read_table(name)
  fit <- survreg(as.formula(times[[name]]), data, dist = dist, control = control)
  add_survreg(name, times[[name]], dist, fit, data)
}

location_scale <- list(cars = c("dist ~ speed", "~ speed"), engel = c("foodexp ~ income", "~ log(income)"))
for (name in names(location_scale)) {
  parts <- location_scale[[name]]
  fit <- gam(lapply(parts, as.formula), gaulss(b = 0), read_table(name), control = list(epsilon = 1e-14))
  add_case(name, parts[1], "gaussian", coef(fit), logLik(fit), list(nonrobust = vcov(fit)),
           formulas = list(scale = parts[2]))
}

risks <- c(birthwt = "low ~ smoke + ht + ui", affairs = "I(affairs > 0) ~ yearsmarried + rating")
for (name in names(risks)) for (link in c("log", "identity")) {
  data <- read_table(name)
  start <- c(binomial(link)$linkfun(0.3), rep(0, if (name == "birthwt") 3 else 2))
  control <- list(epsilon = 1e-15, maxit = 500)
  for (restart in 1:30) {
    fit <- glm(as.formula(risks[[name]]), binomial(link), data, start = start, control = control)
    start <- coef(fit)
  }
  add_case(name, risks[[name]], "binomial", coef(fit), logLik(fit), list_covariances(fit, data),
           list(link = link))
}

data <- read_table("quine")
fit <- glm.nb(Days ~ Eth + Age, data, control = glm.control(1e-14, 200))
likelihoods <- list(
  gaussian = logLik(lm(Days ~ Eth + Age, data, weights = w)),
  poisson = logLik(glm(Days ~ Eth + Age, poisson, data, weights = w)),
  gamma = logLik(glm(I(Days + 1) ~ Eth + Age, Gamma("log"), data, weights = w, epsilon = 1e-15)),
  binomial = logLik(glm(cbind(Days, 90 - Days) ~ Eth + Age, binomial, data, weights = w)),
  negative_binomial = logLik(fit),
  quantile = logLik(suppressWarnings(rq(Days ~ Eth + Age, 0.5, data)))
)

data <- transform(read_table("wine"), rating = ordered(rating))
predictions <- list(
  ordinal = predict(clm(rating ~ temp + contact, data = data), data[c(1, 72), 2:3])$fit,
  zero_inflated = predict(zeroinfl(art ~ fem + kid5 + ment | ment, read_table("biochemists")))[c(1, 915)]
)
data <- transform(read_table("housing"), Sat = ordered(Sat))
nominal_ratio <- 2 * (clm(Sat ~ 1, nominal = ~ Infl + Cont, data = data, weights = Freq)$logLik -
                        clm(Sat ~ Infl + Cont, data = data, weights = Freq)$logLik)
jsonlite::write_json(
  list(cases = cases, likelihoods = lapply(likelihoods, as.numeric),
       shape = c(fit$theta, fit$SE.theta), predictions = lapply(predictions, unname),
       nominal_ratio = nominal_ratio),
  "likelihood_reference.json", digits = 12, auto_unbox = TRUE, null = "null"
)
