"""Stored fits: a zip of one JSON document and its arrays, specified in docs/saving.md.

The format names no class and no attribute, so the code may change while old files still open.
"""
