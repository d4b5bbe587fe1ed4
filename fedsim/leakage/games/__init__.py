"""The ground truth of a run. Only the clients' batches and the evidence may depend on it."""
