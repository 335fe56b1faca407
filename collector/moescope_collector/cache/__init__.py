"""The routing-decision cache, and live routing state, in Redis."""
