"""What the docks hold. A panel that is out of sight does no work."""
