"""Turns running totals into windows and gets them to the collector, off the engine's threads."""
