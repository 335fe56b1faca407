SELECT
    formatQuerySingleLine({statement:String}) AS text,
    (SELECT groupArray(name) FROM system.databases WHERE name != currentDatabase()) AS other_databases
