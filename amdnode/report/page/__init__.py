"""The one or two pages that a clinician reads."""
