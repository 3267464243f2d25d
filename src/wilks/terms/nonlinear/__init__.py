"""nl(): an expression in columns and in parameters of its own."""
