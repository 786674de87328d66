"""Reports on lanes and workers."""
