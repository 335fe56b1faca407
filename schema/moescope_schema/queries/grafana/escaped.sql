SELECT *, replaceAll(replaceAll({column}, '\\', '\\\\'), '\x24', '\\x24') AS {name} FROM catalogue_query
