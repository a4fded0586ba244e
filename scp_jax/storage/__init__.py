"""The stored formats: run folders, their checkpoints, and exported models."""
