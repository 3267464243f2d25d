"""Which rows are independent. Each `SamplingDesign` is one module, listed in `registry`."""
