"""The user's features in the form they came in: arrays, frames, sparse and device matrices."""
