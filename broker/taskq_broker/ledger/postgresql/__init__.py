"""The ledger in PostgreSQL. Nothing else imports psycopg, and SQLite's broker none of this."""
