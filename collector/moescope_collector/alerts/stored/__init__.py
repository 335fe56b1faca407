"""What alerting reads from ClickHouse and keeps there."""
