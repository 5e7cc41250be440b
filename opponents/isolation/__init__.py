"""Running a user's player in a separate process, its host, which receives views and replies with plain data."""
