"""The one table. `bench` and `table` run and print it, and each group of rows has a `measure(bench)`."""
