"""What a regression maximizes, as a function of its linear predictors."""
