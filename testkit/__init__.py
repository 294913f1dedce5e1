"""What the tests and the benchmarks share: DICOM objects, real peers, and a running node."""
