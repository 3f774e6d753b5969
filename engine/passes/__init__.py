"""From a graph to the groups of nodes that run as one step, and from lifetimes to one arena."""
