"""Text, tables, figures and files of results."""
