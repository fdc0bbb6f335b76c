"""Annotation files in, target files out."""
