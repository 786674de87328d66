"""The coordinator on SQLite, for an embedded deployment."""
