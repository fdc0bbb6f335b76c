"""`Assigner`: fixed priors, searched through an index."""
