-- Each layer's placement at a time, the latest to change first.
WITH placements AS
(
    SELECT layer_idx, since, gpus, physical_to_logical
    FROM layer_placements FINAL
    WHERE model = {model:String} AND revision = {revision:String} AND experts = {experts:UInt16}
        AND replica = {replica:String} AND since < toDateTime64({until:UInt32} + 1, 3)
)
SELECT layer_idx, gpus, physical_to_logical
FROM placements
WHERE (layer_idx, since) IN (SELECT layer_idx, max(since) FROM placements GROUP BY layer_idx)
ORDER BY since DESC, layer_idx
