"""The linear operator of a region graph, on flat vectors. All of a sweep's speed is here."""
