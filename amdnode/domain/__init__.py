"""Images, lesions, evidence, visits and results: plain types that import nothing else of ours."""
