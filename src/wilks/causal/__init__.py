"""Causal designs. Each is a regression with its own targets, checks and figure."""
