"""Tables that are read a partition at a time: Parquet files and Dask DataFrames."""
