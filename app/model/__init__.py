"""All state and work of the window, with no Qt. `WindowModel` takes requests and publishes a `Snapshot`."""
