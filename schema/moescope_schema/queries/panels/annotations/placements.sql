-- One mark for each step. The placement that an engine starts with is no change.
WITH /* panels/parts/steps */
SELECT
    min(since) AS time, time AS timeEnd,
    concat(
        'New placement',
        if(arraySort(groupUniqArrayIf(toString(replica), replica != '')) AS replicas = [], '', ' on '),
        arrayStringConcat(arraySlice(replicas, 1, 3), ', '),
        if(length(replicas) > 3, concat(' and ', toString(length(replicas) - 3), ' more'), '')
    ) AS text
FROM
(
    SELECT replica, since
    FROM
    (
        SELECT replica, groupUniqArray(since) AS made, min(since) AS first
        FROM layer_placements
        WHERE model = {model:String} AND /* panels/parts/of_replicas */
        GROUP BY revision, experts, replica
    )
    ARRAY JOIN made AS since
    WHERE since > first + 10 AND since >= toDateTime(since_s) AND since < toDateTime64(until_s + 1, 3)
)
GROUP BY step_of(toDateTime(since))
ORDER BY time
