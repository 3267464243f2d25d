"""Random effects: their priors, sampling weights and marginal likelihood."""
