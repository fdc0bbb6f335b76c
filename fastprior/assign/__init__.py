"""Training targets from ground-truth boxes."""

from .assigner import Assigner

__all__ = ["Assigner"]  # Released pickles look for it here.
