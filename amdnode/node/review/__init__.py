"""What people do with results: the grader's list and the audit trail."""
