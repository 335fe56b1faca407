"""What the tests of the cache store."""

import math

CODER = {"model": "coder", "confidence": 0.9}


def at(degrees):
    """An embedding, whose cosine to another is that of the angle between them."""
    return [math.cos(math.radians(degrees)), math.sin(math.radians(degrees)), 0]
