-- The x and values of a line of a time heatmap, from rows of `at_s` and `measured`.
/* panels/parts/step_starts */ AS x,
arrayResize(
    groupArrayInsertAt(nan)(toFloat64(measured), toUInt32(intDiv(at_s - first_step_s, stride_s))), length(x), nan
) AS values
