"""A loss over terms."""
