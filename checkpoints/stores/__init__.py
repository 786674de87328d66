"""Create-only objects, in a directory or in S3."""
