"""From evidence to alerts, with no clock and no store, so that a backtest runs the very same code."""
