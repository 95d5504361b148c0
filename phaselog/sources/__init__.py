"""The only readers of logs: files, pipes and the journal."""
