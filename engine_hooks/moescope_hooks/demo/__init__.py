"""The engine behind `moescope demo`: an instrumented model under traffic, in a process of its own."""
