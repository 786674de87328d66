"""The coordinator's contents, and how they are kept in step with the store."""
