"""Each model as a `protocol.Family`: how a batch of it is fitted, applied and checked."""
