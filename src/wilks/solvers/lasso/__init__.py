"""The lasso's solver."""
