"""The local linear smoother and its bandwidth, on plain arrays."""
