"""Read-only access to checkpoint stores: SQLite, PostgreSQL, or any saver."""
