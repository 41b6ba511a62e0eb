"""Reading CSV, TSV, Parquet and LibSVM files."""
