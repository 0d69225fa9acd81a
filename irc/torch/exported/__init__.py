"""From the JSON of a `torch.export` program to a graph. No string in it is ever evaluated."""
