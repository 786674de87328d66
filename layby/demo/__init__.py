"""`layby demo`: a code review that is paused, loses every worker, and carries on."""
