"""One training step on a device: forward pass, loss, backward pass and update.

The entry points are `step.TrainingStep` and `step.estimate_memory_bytes`. `plan` records the
launches of a mini-batch on a `tape`, by calling `backward_rules.record_op` for each operation.

Gradients follow Darknet's sign convention: every "gradient" in this package is the negative of
the loss's derivative (Darknet's "delta"), so an update adds it to the weights.
"""
