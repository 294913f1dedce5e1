"""Advice for the photographer, given while the patient is still in the chair."""
