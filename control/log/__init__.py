"""The control log, which is also the audit trail, and the catalog of agents."""
