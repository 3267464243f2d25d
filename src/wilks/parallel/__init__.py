"""Passes over blocks of rows, on threads and in partitions."""
