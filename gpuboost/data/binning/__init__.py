"""From features to cuts, and to pages of bins."""
