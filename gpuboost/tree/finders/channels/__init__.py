"""Finding splits from histograms of many channels, for the Gini and vector criteria."""
