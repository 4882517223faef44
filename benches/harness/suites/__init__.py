"""A module for each name that `benches/run` takes. Each has `PROGRAMS`, and `run`, which yields rows."""
