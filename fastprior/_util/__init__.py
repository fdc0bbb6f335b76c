"""Plumbing that knows nothing of boxes."""
