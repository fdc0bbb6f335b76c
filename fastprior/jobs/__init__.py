"""Work on whole data sets: batches, encoding and shards."""
