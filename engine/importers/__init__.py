"""From other formats' files to graphs. The formats share one builder and one set of patterns."""
