"""The lasso, its path and its debiased intervals."""
