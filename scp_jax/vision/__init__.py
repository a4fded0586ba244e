"""The pretrained image and text towers, and the extractors that run them."""
