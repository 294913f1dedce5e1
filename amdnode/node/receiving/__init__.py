"""How objects come in: the Storage SCP, and retrieval from an archive."""
