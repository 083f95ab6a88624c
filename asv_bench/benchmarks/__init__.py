"""The benchmarks that asv runs: see docs/benchmarks.md."""
