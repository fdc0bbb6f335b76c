"""The loops of the other assigners' rules."""
