"""Which boxes take part in matching, and who wins a tie."""

from typing import Any

from .arithmetic import shared
from .geometry import is_valid_box
from .records import Box, Real, Rule


@shared
def is_usable(box: Box, label: int, rule: Rule) -> Any:
    return is_valid_box(box) & (label != rule.background) & (label != rule.ignore)


@shared
def wins(score: Real, index: int, best_score: Real, best_index: int, last_wins: bool) -> Any:
    """Whether a candidate replaces the best so far, in whatever order they are met."""
    wins_tie = index > best_index if last_wins else index < best_index
    return (score > best_score) | ((score == best_score) & wins_tie)
