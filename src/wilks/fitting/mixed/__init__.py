"""The marginal likelihood of a mixed model, and its maximum."""
