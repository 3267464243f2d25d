# Run in this directory. Writes glmnet's binomial lasso on the packaged smokers data.
data <- read.csv("../../src/wilks/datasets/smokers.csv")
x <- as.matrix(data[setdiff(names(data), "quit")])
penalties <- c(0.03, 0.01, 0.001)
fit <- glmnet::cv.glmnet(x, data$quit, family = "binomial", lambda = penalties, thresh = 1e-16,
                         foldid = 1 + (seq_len(nrow(x)) - 1) %% 4)
coef <- unname(t(as.matrix(coef(fit$glmnet.fit))))
jsonlite::write_json(list(penalties = penalties, coef = coef, deviance = fit$cvm),
                     "logistic_lasso_reference.json", digits = 12)
