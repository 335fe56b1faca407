drift AS
(
    SELECT *, score / threshold AS ratio
    FROM moe_drift
    WHERE model = {model:String} AND /* panels/parts/of_phases */
        AND timestamp >= down(first_step_s, 1) AND timestamp <= down(until_s, 1)
)
