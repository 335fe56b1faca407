"""Installs the data source and the dashboards into an existing Grafana. It needs the `grafana` extra."""
