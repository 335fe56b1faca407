"""The alert rules, as pure functions. `routing` joins those on routing, and `fleet/` has the others."""
