"""Each assigner's rule, for one box or one prior."""
