"""The coordinator holds live state. If that is lost, the rules and the runs' rows are rebuilt from the store."""
