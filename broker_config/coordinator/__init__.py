"""The coordinator holds live state, all of which can be rebuilt from the store."""
