"""Files, logs, passwords and spreadsheets: plumbing that knows nothing of eyes."""
