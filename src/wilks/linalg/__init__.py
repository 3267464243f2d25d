"""Row blocks, their compiled products, and the factorization of the information."""
