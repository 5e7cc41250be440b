"""Support for users' code: importing it, finding its dependencies, and locating its errors."""
