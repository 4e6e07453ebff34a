"""A service's database, on SQLite or PostgreSQL."""
