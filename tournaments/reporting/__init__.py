"""Present reports: as tables in the terminal, as exported files, and as a static site."""
