# Writes lasso_reference.json: glmnet's objectives on designs that the tests rebuild exactly.
# Run from this folder with `Rscript lasso_reference.R`.
suppressPackageStartupMessages(library(glmnet))

# Quadratic residues stand in for random numbers, since R and NumPy share no generator.
noise <- function(count, salt) {
  residue <- (seq_len(count) + salt)^2 %% 1000003
  (residue^2 + residue) %% 999983 / 999983 - 0.5
}

case <- function(rows, columns, shared, filled, standardize) {
  x <- matrix(noise(rows * columns, 5000), rows) + shared * noise(rows, 90000)
  x <- x * (matrix(noise(rows * columns, 200000), rows) + 0.5 < filled)
  x <- sweep(x, 2, 1 + seq_len(columns) %% 3, "*")
  y <- drop(x[, 1:5] %*% c(3, -2, 1, 1, -1)) + 2 * noise(rows, 400000)
  weights <- if (standardize) sqrt(colMeans(scale(x, scale = FALSE)^2)) else 1
  fit <- glmnet(x, y, nlambda = 30, standardize = standardize, control = list(thresh = 1e-12))
  objective <- colMeans((y - predict(fit, x))^2) / 2 +
    fit$lambda * colSums(abs(as.matrix(fit$beta)) * weights)
  list(
    design = list(rows = rows, columns = columns, shared = shared, filled = filled),
    standardize = standardize, penalty = fit$lambda, objective = unname(objective)
  )
}

cases <- list(
  case(200, 20, 0, 1, TRUE), case(60, 400, 0, 1, TRUE), case(60, 400, 3, 1, FALSE),
  case(100, 300, 0, 0.1, TRUE)
)
jsonlite::write_json(cases, "lasso_reference.json", auto_unbox = TRUE, digits = I(17))
