"""A mixed model as a `Problem` and as a `Model`."""
