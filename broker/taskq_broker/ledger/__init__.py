"""The SQLite file that holds every job."""
