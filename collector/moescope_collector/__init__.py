"""The collector: receives windows, stores them in ClickHouse, and answers the page and the CLI."""
