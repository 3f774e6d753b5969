"""A folder as a grid, to find the photos that the network gets wrong."""
