WITH /* panels/parts/steps */, /* panels/parts/shape */, /* panels/parts/gpus */
SELECT
    toString(replica) AS served_by, layer_idx AS layer,
    indexOf(sumForEach(gpu_tokens) AS tokens, arrayMax(tokens)) - 1 AS gpu,
    arrayMax(tokens) / arrayAvg(tokens) AS load,
    if(min(is_measured), 'measured', 'estimate') AS basis
FROM gpus
WHERE /* panels/parts/in_range */
GROUP BY replica, layer_idx
ORDER BY load DESC, replica, layer
LIMIT 20
