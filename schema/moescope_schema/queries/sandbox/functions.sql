SELECT name, alias_to, multiIf(origin != 'System', 'User', is_aggregate, 'Aggregate', categories) AS category
FROM system.functions
UNION ALL
SELECT name, '', 'Table' FROM system.table_functions
