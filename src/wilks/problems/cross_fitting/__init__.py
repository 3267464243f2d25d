"""Nuisances that learners predict out of fold: ``ml()``."""
