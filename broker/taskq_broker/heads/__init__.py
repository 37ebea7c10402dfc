"""A broker on PostgreSQL: standing by, taking over, holding the lease and stepping down."""
