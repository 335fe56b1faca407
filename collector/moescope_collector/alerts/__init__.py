"""Runs the rules, and makes alerts of what they find.

    stored/ -> judging/ -> explaining/ -> stored/, and the `notify` package

`evaluator` drives that as windows arrive, with the parts in `live/`, on the thread that `service` starts.
`backtest` and `stored.backtest` drive the judging alone, over the past.
"""
