# Writes data/*.csv and reference.json. Run it in this directory: Rscript make_reference.R
library(survival)
library(mgcv)

save_data <- function(name, data) {
  write.csv(data, file.path("data", paste0(name, ".csv")), row.names = FALSE, na = "")
  read.csv(file.path("data", paste0(name, ".csv")))
}
lung <- save_data("lung", lung[c("time", "status", "age", "sex", "ph.ecog", "inst")])
veteran <- read.csv("../../src/wilks/datasets/veteran.csv")
heart <- save_data("heart", transform(heart, age = round(age, 2), year = round(year, 2)))
rats <- save_data("rats", rats[rats$sex == "f", c("litter", "rx", "time", "status")])
infert <- save_data("infert", infert[c("case", "spontaneous", "induced", "education", "stratum")])
veteran$weight <- 1 + (veteran$age %% 4) / 2
heart$weight <- 1 + heart$id %% 3
control <- coxph.control(eps = 1e-13, toler.chol = 1e-14, iter.max = 100)

describe <- function(fit) {
  result <- list(params = coef(fit), llf = fit$loglik[2])
  result$nonrobust <- if (is.null(fit$naive.var)) fit$var else fit$naive.var
  if (!is.null(fit$naive.var)) result$robust <- fit$var
  result
}
describe_cox <- function(fit) {
  test <- cox.zph(fit, terms = FALSE)$table
  c(describe(fit), list(
    martingale = head(residuals(fit), 8),
    predictor = head(predict(fit, reference = "sample"), 8),
    concordance = concordance(fit)$concordance,
    concordance_error = sqrt(concordance(fit)$var),
    proportional_hazards = test[, "chisq"]
  ))
}
fit_cox <- function(...) {
  call <- sys.call()
  call[[1]] <- quote(coxph)
  call[c("control", "robust")] <- list(quote(control), TRUE)
  eval(call, globalenv())
}

lung_fit <- fit_cox(Surv(time, status) ~ age + sex + ph.ecog, lung)
veteran_fit <- fit_cox(Surv(time, status) ~ trt + karno + strata(celltype), veteran)
cox <- lapply(list(
  lung = lung_fit,
  lung_breslow = fit_cox(Surv(time, status) ~ age + sex + ph.ecog, lung, ties = "breslow"),
  lung_clusters = fit_cox(Surv(time, status) ~ age + sex, lung, cluster = inst),
  veteran_strata = veteran_fit,
  veteran_weights = fit_cox(Surv(time, status) ~ trt + celltype + offset(-karno / 30), veteran, weights = weight),
  heart = fit_cox(Surv(start, stop, event) ~ age + year + transplant, heart, cluster = id),
  heart_strata = fit_cox(Surv(start, stop, event) ~ age + transplant + strata(surgery), heart, cluster = id, weights = weight)
), describe_cox)

fit_matched <- function(formula, data) describe(clogit(formula, data, control = control))
veteran$early <- veteran$time < 80
matched <- list(
  infert = fit_matched(case ~ spontaneous + induced + strata(stratum), infert),
  infert_pooled = fit_matched(case ~ spontaneous + induced + strata(education), infert),
  veteran = fit_matched(early ~ trt + karno + strata(celltype), veteran),
  rats = fit_matched(status ~ rx + strata(litter), rats)
)

describe_curves <- function(curves, times) {
  at <- summary(curves, times = times)
  list(estimate = c(at$surv), lower = c(at$lower), upper = c(at$upper))
}
times <- c(20, 60, 150)
kaplan_meier <- survfit(Surv(time, status) ~ celltype, veteran, conf.type = "log-log")
means <- summary(kaplan_meier, rmean = 150)$table
curves <- list(
  lung = describe_curves(survfit(
    coxph(Surv(time, status) ~ age + sex + ph.ecog, lung, control = control),
    data.frame(age = c(50, 70), sex = 1:2, ph.ecog = 0:1), conf.type = "log-log"), times),
  veteran = describe_curves(survfit(
    coxph(Surv(time, status) ~ trt + karno + strata(celltype), veteran, control = control),
    data.frame(trt = 1:2, karno = c(40, 70), celltype = c("large", "adeno")), conf.type = "log-log"), times),
  kaplan_meier = c(describe_curves(kaplan_meier, times), list(mean = means[, "rmean"], mean_error = means[, "se(rmean)"],
    medians = means[, c("median", "0.95LCL", "0.95UCL")])),
  late_entry = describe_curves(survfit(Surv(start, stop, event) ~ 1, heart, conf.type = "log-log"), times)
)

# mgcv's cox.ph uses Breslow's (Peto's) ties. Its P-spline with this many functions is near ours.
describe_gam <- function(fit) list(params = coef(fit)[1], edf = sum(fit$edf), error = sqrt(fit$Vp[1, 1]))
rats$litter <- factor(rats$litter)
lung$inst <- factor(lung$inst)
smooth <- lapply(list(
  veteran = gam(time ~ trt + s(karno, k = 10, bs = "ps") + s(age, k = 10, bs = "ps"), cox.ph, veteran, weights = status),
  lung = gam(time ~ sex + s(age, k = 10, bs = "ps"), cox.ph, lung, weights = status - 1),
  rats = gam(time ~ rx + s(litter, bs = "re"), cox.ph, rats, weights = status)
), describe_gam)

design <- survey::svydesign(~inst, strata = ~sex, weights = ~ I(age / 60), data = na.omit(lung), nest = TRUE)
survey_fit <- survey::svycoxph(Surv(time, status) ~ age + ph.ecog, design, control = control)
survey <- list(params = coef(survey_fit), covariance = vcov(survey_fit))

results <- list(survey = survey, cox = cox, matched = matched, curves = curves, smooth = smooth)
jsonlite::write_json(results, "reference.json", digits = 13, auto_unbox = TRUE)
