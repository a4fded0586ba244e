"""A model behind HTTP. See docs/serving.md."""
