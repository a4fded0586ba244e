"""A trained model at work: loading, prediction, steering and evaluation."""
