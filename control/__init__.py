"""What operators and clients do. Nothing here needs agent code."""
