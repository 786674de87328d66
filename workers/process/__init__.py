"""One worker's slots and background threads."""
