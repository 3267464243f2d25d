"""The families that need more than Newton's method on their loss."""
