"""Spatial indexes over boxes, and their searches."""
