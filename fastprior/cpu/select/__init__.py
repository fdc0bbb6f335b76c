"""Sorting and top-k selection."""
