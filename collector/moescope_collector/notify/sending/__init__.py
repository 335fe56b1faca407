"""Requests to receivers, and what follows each answer."""
