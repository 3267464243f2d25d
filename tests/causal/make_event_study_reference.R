# Writes event_study.json with fixest's sunab. Run it in this directory.
suppressMessages(library(fixest))
castle <- read.csv("../../src/wilks/datasets/castle.csv")
castle$cohort <- ifelse(is.na(castle$law), 10000, castle$law)
castle$weight <- 1 + castle$state %% 3

describe_case <- function(data, covariates = "", weights = NULL) {
  formula <- paste("log(homicide) ~", covariates, "sunab(cohort, year) | state + year")
  fit <- feols(as.formula(formula), data, weights = weights, cluster = ~state, fixef.tol = 1e-11,
               ssc = ssc(K.adj = FALSE, G.adj = FALSE))
  table <- rbind(coeftable(summary(fit, agg = "att"))["ATT", , drop = FALSE], coeftable(fit))
  table <- table[rownames(table) != "unemployment", ]
  list(names = sub("ATT", "effect", sub("year::(.*)", "effect[\\1]", rownames(table))),
       estimates = unname(table[, 1]), cr0 = unname(table[, 2]))
}

before_last <- subset(castle, !is.na(law) & year < 2009)
before_last$cohort[before_last$cohort == 2009] <- 10000
reference <- list(
  balanced = describe_case(castle),
  covariate = describe_case(castle, "unemployment +"),
  weights = describe_case(castle, weights = ~weight),
  unbalanced = describe_case(subset(castle, (state + year) %% 7 != 0 | (year == law - 1) %in% TRUE)),
  no_never_treated = describe_case(before_last)
)
jsonlite::write_json(reference, "event_study.json", digits = NA, pretty = TRUE)
