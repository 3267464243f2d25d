"""The queries of `Fit`, computed from a model and its analysis."""
