"""Regressions whose family has several linear predictors."""
