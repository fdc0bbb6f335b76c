"""The losses: each element's value and derivative, and the order of their sums."""
