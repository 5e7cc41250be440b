"""A ladder as static pages."""
