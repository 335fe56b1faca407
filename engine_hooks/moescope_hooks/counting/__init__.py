"""Adds routers' choices to running totals, on the device where they were made."""
