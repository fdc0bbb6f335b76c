"""Scalar arithmetic that gives the same bits on both back ends."""
