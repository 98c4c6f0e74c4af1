"""The kernels that only training needs, apart from the operations' backward passes.

`losses` starts the backward pass, `batch_norm.ChannelwiseKernels` has normalization, biases and
activations, `optimizer.build_optimizer_step` updates the parameters, and `state` has the records
that control a step. Gradients have Darknet's sign: they point in the direction of descent.
"""
