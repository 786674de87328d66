"""One module for each thing that an agent's context can do."""
