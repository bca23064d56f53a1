"""Shards: tars and Parquet files that hold the audio itself."""
