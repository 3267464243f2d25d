"""Figures. Importing one of these modules imports Matplotlib."""
