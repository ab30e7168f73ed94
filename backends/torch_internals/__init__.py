"""The one place for private torch APIs and for differences between torch versions."""
