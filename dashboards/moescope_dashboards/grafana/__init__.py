"""The catalogue as Grafana dashboards. `make grafana` writes them to dashboards/grafana/."""
