"""The window. Widgets show what `State` holds and send it requests; only `launch` can be imported without Qt."""
