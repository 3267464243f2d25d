"""The user's own criterion or estimating equations."""
