"""Who may write a run's journal, and how a lost worker's runs are taken over."""
