"""The benchmarks of docs/operating/performance.md."""
