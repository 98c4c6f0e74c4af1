// The rows of a layer's batch-normalization coefficients. Each row has one float per channel.
//   forward:   y = f(GAIN * z + SHIFT)
//   backward:  gradient of z = GAIN * g + Z_FACTOR * z + GRADIENT_OFFSET
// Here g is the gradient before the activation f.
//
// Defines: none.

enum { GAIN, SHIFT, MEAN, INVERSE_DEVIATION, Z_FACTOR, GRADIENT_OFFSET };
