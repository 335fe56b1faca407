"""The alert rules, as pure functions."""
