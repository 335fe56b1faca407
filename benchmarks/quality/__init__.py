"""How good the answers are, whatever the time that they take."""
