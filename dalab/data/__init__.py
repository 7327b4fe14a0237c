"""From a domain's name to tensors: domains, tasks, images and batches."""
