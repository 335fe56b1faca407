INSERT INTO schema_migrations SELECT {version:UInt32}, now()
