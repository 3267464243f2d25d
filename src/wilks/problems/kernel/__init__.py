"""Least squares beside a local linear curve that is profiled out."""
