"""Playing the blocks of a tournament: in this process, in worker processes, or on a Dask cluster."""
