"""Target assignment."""
