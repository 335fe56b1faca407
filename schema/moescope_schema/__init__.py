"""What the parts of moescope agree on: the window, its wire form, the tables and the named queries."""
