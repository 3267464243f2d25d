"""The fit of a model with index()."""
