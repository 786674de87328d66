"""What Layby stores: records, journals, inboxes, the codec and the stores."""
