"""What is drawn over a picture, once for the window and for exports. It draws on a `Canvas`, and needs no Qt."""
