"""The benchmark harness: servers, loads, fixtures and the table. `suites` says what is measured."""
