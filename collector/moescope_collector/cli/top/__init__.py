"""`moescope top`: the catalogue's dashboards, in a terminal."""
