"""The coordinator on Redis, for a networked deployment."""
