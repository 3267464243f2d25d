"""The terms of a linear predictor, and the model matrix that they make."""
