"""Ways to find each new node's best split."""
