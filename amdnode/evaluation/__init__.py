"""The shipped analysis and grading, run over a labelled folder and scored eye by eye."""
