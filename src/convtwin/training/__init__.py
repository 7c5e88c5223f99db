"""`convtwin train`: run the twins' training, and write what it gave."""
