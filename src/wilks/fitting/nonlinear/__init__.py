"""The search for the best fit of a model with nl()."""
