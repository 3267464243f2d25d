"""Estimators without a quadratic expansion, each with an exact algorithm and its own interval."""
