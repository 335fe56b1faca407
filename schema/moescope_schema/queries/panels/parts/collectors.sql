collectors AS
(
    SELECT *, step_of(toDateTime(timestamp)) AS at_s
    FROM collector_reports FINAL
    WHERE timestamp >= toDateTime(first_step_s) AND timestamp < toDateTime64(end_step_s, 3)
)
