SELECT model, max(last_s) AS until_s FROM imports GROUP BY model
