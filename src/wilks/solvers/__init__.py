"""Optimizers and root finders."""
