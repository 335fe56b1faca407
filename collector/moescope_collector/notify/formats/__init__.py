"""A delivery as each kind of receiver wants it."""
