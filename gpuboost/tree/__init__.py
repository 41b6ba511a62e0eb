"""Growing one tree from gradients."""
