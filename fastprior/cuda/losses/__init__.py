"""The losses on a GPU."""
