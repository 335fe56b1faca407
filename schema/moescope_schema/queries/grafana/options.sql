SELECT escaped AS value, label FROM catalogue_query
