"""Quadratic penalties and their parameters. A term returns them from `Term.penalties`."""
