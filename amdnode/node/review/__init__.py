"""What people do with results: the grader's list, signed grades, searches, figures and the audit trail."""
