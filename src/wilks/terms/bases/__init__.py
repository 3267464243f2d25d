"""Bases for a curve in one variable."""
