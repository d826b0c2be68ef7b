"""Split text files, workbooks and Parquet files into cells."""
