"""`moescope demo`: a model, a collector and a webhook in one command."""
