"""What can be said of a network before it is trained, from the data and the settings."""
