"""Blocks of units in factored form: Jacobian rows with their residuals and weights."""
