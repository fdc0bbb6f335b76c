"""Overlaps by any metric: matrices, pairs and suppression."""
