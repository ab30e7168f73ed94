"""Finding out which backends this machine has, without risk to pytest's own process."""
