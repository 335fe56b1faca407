drift AS
(
    SELECT *, score / threshold AS ratio
    FROM moe_drift
    WHERE model = {model:String} AND /* panels/parts/of_phases */
        AND timestamp >= toDateTime(first_step_s) AND timestamp <= toDateTime(until_s)
)
