SELECT 1 AS is_readable FROM moe_windows LIMIT 1
