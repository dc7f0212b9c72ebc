"""What Arrow and Parquet share: both are read as arrays in Arrow's layout."""
