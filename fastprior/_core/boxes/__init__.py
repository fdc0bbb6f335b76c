"""The arithmetic of one box or pair."""
