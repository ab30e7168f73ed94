"""From a test's outcome to a result in the report."""
