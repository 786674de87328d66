"""What clients do with runs."""
