"""Instrumental variables: two-stage least squares on the regression machinery."""
