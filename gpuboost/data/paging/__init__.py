"""Training data that arrives in batches and is kept on disk."""
