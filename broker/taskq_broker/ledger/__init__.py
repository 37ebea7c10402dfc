"""The database that holds every job: a SQLite file, or PostgreSQL."""
