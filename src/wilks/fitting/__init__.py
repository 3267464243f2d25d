"""From a model matrix and a sample to the maximizer; `fit.fit_model` is the entry point."""
