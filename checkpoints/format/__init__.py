"""The storage format: what is stored, and under which keys."""
