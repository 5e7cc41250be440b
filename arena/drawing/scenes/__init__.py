"""Vector drawings of boards and cards, which become SVG in a page and pixels in an image."""
