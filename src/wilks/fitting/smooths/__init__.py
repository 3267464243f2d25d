"""The size and the smoothness of each curve."""
