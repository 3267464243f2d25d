"""Regressions on a partial likelihood: Cox's, and the conditional likelihood of matched sets."""
