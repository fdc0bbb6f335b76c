"""Inference: its records, and the steps that both back ends share."""
