"""Generated programs in a pytest run, and the campaign behind `c10d-cts fuzz`."""
