"""The losses on the CPU."""
