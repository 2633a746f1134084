"""The one pass over the rows, its statistics, and its runs on Dask and Spark."""
