"""Runs too long for the table: billions of cells, traffic in real time, and a real model."""
