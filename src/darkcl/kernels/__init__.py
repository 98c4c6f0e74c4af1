"""Pure functions from a problem and a device's capabilities to OpenCL C and launch sizes.

Every generator returns `launch.Launch` records through `launch.build_launch`, and works on
`tensor.TensorView`s, which describe memory before any buffer exists. Its `.cl` template is in the
same directory.

- `conv`: convolutions and their weight gradients; `conv.registry` lists the algorithms.
- `ops`: the other operations, each with its backward pass.
- `preprocess`, `postprocess`: images to the input tensor; output tensors to candidate boxes.
- `train`: losses, batch normalization and the optimizer.
- `matrix`: the headers of matrix instructions. `include`: headers that several packages share.
- `roofline`: microbenchmarks of peak rates.
"""
