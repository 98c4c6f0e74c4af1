// The optimizer step: a gradient norm and overflow check, then SGD, Adam or AdamW on each parameter
// group.
// Gradients have Darknet's sign: they point in the direction of descent. They are summed over the
// batch and multiplied by the loss scale.
//
// Layout: each buffer of a parameter group is a flat array of `count` vectors.
//
// Defines:
//   ADAM, DECOUPLED_DECAY     0, 0 for SGD; 1, 0 for Adam; 1, 1 for AdamW
//   MOMENTUM, BETA2, EPSILON  MOMENTUM is also Adam's first beta
//   CLIP_NORM                 the largest norm of the mean loss's gradient, or 0 for no limit
//   EMA                       update exponential moving averages of the parameters
//   SCALE_LOSS                adjust the loss scale dynamically
//   GROWTH_INTERVAL           updates without overflow after which the loss scale doubles
//   MIN_LOSS_SCALE, MAX_LOSS_SCALE
//                             its bounds
//   WORK_GROUP_SIZE           1 on a CPU
#include "include/work_group_sums.cl"
#include "train/state.cl"

#define BUFFER(name) __global floatv* restrict name
#if EMA
#define AVERAGE_PARAMETER , BUFFER(averages)
#define UPDATE_AVERAGE(i, value) \
  averages[i] = (1.0f - parameters->ema_weight) * averages[i] + parameters->ema_weight * (value)
#else
#define AVERAGE_PARAMETER
#define UPDATE_AVERAGE(i, value)
#endif

WORK_GROUP_KERNEL void sum_squares(const int count, BUFFER(gradients), BUFFER(partial_sums),
                                   const int first_sum, const float weight) {
  DECLARE_SCRATCH;
  floatv sum = 0.0f;
  FOR_EACH_INDEX(i, count) sum += (weight * gradients[i]) * gradients[i];
  sum = WORK_GROUP_SUM(sum);
  if (!get_local_id(0)) partial_sums[first_sum + get_group_id(0)] = sum;
}

WORK_GROUP_KERNEL void check_gradient(const int count, BUFFER(partial_sums), __global float* loss,
                                      __global StepStatus* status, const float batch_size) {
  DECLARE_SCRATCH;
  const float norm = sqrt(sum_lanes(WORK_GROUP_SUM(sum_strided(partial_sums, count, 1))));
  if (get_local_id(0)) return;
  const float to_mean = 1.0f / (status->loss_scale * batch_size);
  const bool needs_clipping = CLIP_NORM > 0.0f && norm * to_mean > CLIP_NORM;
  status->to_mean = needs_clipping ? CLIP_NORM / norm : to_mean;
  status->loss = *loss / batch_size;
  status->skipped = !isfinite(norm) || !isfinite(*loss);
  status->updates += !status->skipped;
  *loss = 0.0f;
#if SCALE_LOSS
  status->clean_steps = status->skipped ? 0 : (status->clean_steps + 1) % GROWTH_INTERVAL;
  const float factor = status->skipped ? 0.5f : status->clean_steps ? 1.0f : 2.0f;
  status->loss_scale = clamp(status->loss_scale * factor, MIN_LOSS_SCALE, MAX_LOSS_SCALE);
#endif
}

WORK_GROUP_KERNEL void update_parameters(const int count, STEP_PARAMETERS, STEP_STATUS,
                                         BUFFER(gradients), BUFFER(values) AVERAGE_PARAMETER,
                                         BUFFER(momenta),
#if ADAM
                                         BUFFER(squares),
#endif
                                         const uint first_iteration, const float rate_factor,
                                         const float decay, const float batch_size,
                                         const float value_limit, const float momentum_limit) {
  const bool skipped = status->skipped,
             is_active = !skipped && parameters->iteration >= first_iteration;
  const float rate = parameters->rate * rate_factor, to_mean = status->to_mean;
#if ADAM
  const float step = rate / (1.0f - pow(MOMENTUM, (float)status->updates));
  const float bias_correction = 1.0f / (1.0f - pow(BETA2, (float)status->updates));
#endif
  FOR_EACH_INDEX(i, count) {
    floatv value = values[i], gradient = gradients[i] * to_mean;
    gradients[i] = 0.0f;
    if (is_active) {
#if DECOUPLED_DECAY
      value -= rate * decay * value;
#else
      gradient -= decay * value;
#endif
#if ADAM
      if (!DECOUPLED_DECAY) gradient *= batch_size;  // Darknet's epsilon applies to the batch's sum
      const floatv momentum = MOMENTUM * momenta[i] + (1.0f - MOMENTUM) * gradient;
      const floatv square = BETA2 * squares[i] + (1.0f - BETA2) * gradient * gradient;
      squares[i] = square;
      value += step * momentum / (sqrt(square * bias_correction) + EPSILON);
#else
      const floatv momentum =
          clamp(MOMENTUM * momenta[i] + gradient, -momentum_limit, momentum_limit);
      value += rate * momentum;
#endif
      momenta[i] = momentum;
      value = clamp(value, -value_limit, value_limit);
      values[i] = value;
    }
    if (!skipped) UPDATE_AVERAGE(i, value);
  }
}

WORK_GROUP_KERNEL void update_running_statistics(const int count, STEP_PARAMETERS, STEP_STATUS,
                                                 BUFFER(updates), BUFFER(values) AVERAGE_PARAMETER,
                                                 const float decay_factor) {
  FOR_EACH_INDEX(i, count) {
    const floatv value = decay_factor * values[i] + updates[i];
    updates[i] = 0.0f;
    if (status->skipped) continue;
    values[i] = value;
    UPDATE_AVERAGE(i, value);
  }
}
