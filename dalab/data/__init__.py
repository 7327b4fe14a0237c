"""From a domain's name to tensors: domains, tasks, cached features and batches."""
