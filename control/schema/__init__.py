"""Checks input against the JSON schema that a worker has published."""
