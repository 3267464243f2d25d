"""Checks for values that are not observations: missing-value codes, mistyped labels, totals."""
