SELECT time, series, value FROM catalogue_query ORDER BY time
