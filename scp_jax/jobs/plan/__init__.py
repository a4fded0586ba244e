"""What a config needs of a machine, found by compiling its steps without data."""
