-- The x and values of a line of a time heatmap, from rows of `at_s` and `measured`.
range(toUInt32(first_step_s), toUInt32(end_step_s), toUInt32(stride_s)) AS x,
arrayResize(
    groupArrayInsertAt(nan)(toFloat64(measured), toUInt32(intDiv(at_s - first_step_s, stride_s))), length(x), nan
) AS values
