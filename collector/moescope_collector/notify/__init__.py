"""Gets alerts to their receivers."""
