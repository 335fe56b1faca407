"""Runs the rules on live data, and tells people."""
