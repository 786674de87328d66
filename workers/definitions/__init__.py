"""What users declare: agents, steps and their options."""
