"""The `moescope` command. Commands import what they need when they run, so that each starts fast.

`commands/` parses and decides, with the shared `flags`. Routing comes from `sources`, through the `client`.
Results go to the terminal by `display/`, and to files by `outputs/`. `top/` and `demo/` run until stopped.
"""
