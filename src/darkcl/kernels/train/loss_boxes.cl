// Ground truth, anchors and IoU variants for the detectors' losses.
//
// Layout: a box is (center x, center y, width, height). The ground truth of an image is its box
// count and then MAX_BOXES rows of class and box, as fractions of the image.
//
// Defines, besides those of loss_common.cl:
//   MAX_BOXES         rows per image
//   ANCHORS_PER_CELL  anchors of this head
#include "train/loss_common.cl"

#define GROUND_TRUTHS_OF(image) (ground_truths + (image) * (1 + 5 * MAX_BOXES))
#define FOR_EACH_GROUND_TRUTH(t, image) \
  for (__global const float *t = GROUND_TRUTHS_OF(image) + 1, *t##_end = t + 5 * (int)t[-1]; \
       t < t##_end; t += 5)
#define CLASS_OF(t) (int)(t)[0]
#define BOX_OF(t) vload4(0, (t) + 1)
#define GRID (float2)(source_WIDTH, source_HEIGHT)

// Declare the variables of one anchor of one cell. An anchor has `entry_count` channels.
#define DECLARE_ANCHOR_VARIABLES(item, entry_count) \
  const int anchor_index = (item) % ANCHORS_PER_CELL, \
            x = (item) / ANCHORS_PER_CELL % source_WIDTH, \
            y = (item) / (ANCHORS_PER_CELL * source_WIDTH) % source_HEIGHT, \
            image = (item) / (ANCHORS_PER_CELL * source_WIDTH * source_HEIGHT); \
  const float2 cell = (float2)(x, y); \
  __global const source_TYPE* inputs = \
      source + INDEX(source, image, y, x) + anchor_index * (entry_count); \
  __global float* gradients = unscaled + INDEX(unscaled, image, y, x) + anchor_index * (entry_count)
#define INPUT(entry) PASTE(PASTE(load_, source_TYPE), 1)(inputs + (entry))

INLINE bool is_in_cell(float2 point, float2 cell, float2 grid) {
  return all(clamp(floor(point * grid), (float2)0.0f, grid - 1.0f) == cell);
}

INLINE float sigmoid(float value) { return 1.0f / (1.0f + exp(-value)); }
INLINE float compute_area(float2 size) { return size.x * size.y; }
INLINE float2 get_min_corner(float4 box) { return box.lo - 0.5f * box.hi; }
INLINE float2 get_max_corner(float4 box) { return box.lo + 0.5f * box.hi; }
INLINE float4 center_at_origin(float2 size) { return (float4)(0.0f, 0.0f, size); }

// Return the width and height of the intersection, which are negative for disjoint boxes.
INLINE float2 compute_intersection(float4 a, float4 b) {
  return fmin(get_max_corner(a), get_max_corner(b)) - fmax(get_min_corner(a), get_min_corner(b));
}

INLINE float2 compute_enclosure(float4 a, float4 b) {
  return fmax(get_max_corner(a), get_max_corner(b)) - fmin(get_min_corner(a), get_min_corner(b));
}

INLINE float compute_aspect_difference(float4 a, float4 b) {
  return atan2(b.z, b.w) - atan2(a.z, a.w);
}

// Darknet's `mse` is a box loss; as an IoU type it means plain IoU.
enum { mse, iou, giou, diou, ciou };

static float compute_iou(float4 a, float4 b, int iou_type) {
  const float intersection = compute_area(fmax(compute_intersection(a, b), 0.0f)),
              union_area = compute_area(a.hi) + compute_area(b.hi) - intersection;
  const float plain_iou =
      intersection > 0.0f && union_area > 0.0f ? intersection / union_area : 0.0f;
  if (iou_type <= iou) return plain_iou;
  const float2 hull = compute_enclosure(a, b), center_offset = a.lo - b.lo;
  if (!(compute_area(hull) > 0.0f && compute_area(hull) < INFINITY)) return plain_iou;
  if (iou_type == giou) return plain_iou - 1.0f + union_area / compute_area(hull);
  const float distance = dot(center_offset, center_offset) / dot(hull, hull);
  if (iou_type == diou) return plain_iou - pow(distance, 0.6f);
  const float aspect_difference = compute_aspect_difference(a, b),
              v = 4.0f * M_1_PI_F * M_1_PI_F * aspect_difference * aspect_difference;
  return plain_iou - distance - v * v / (1.0f - plain_iou + v + 1e-6f);
}

// Return the gradient of an IoU type with respect to `box`. Unless `exact`, it reproduces the
// errors that Darknet's users have tuned their settings to: doubled size terms, unclamped
// intersections, one sign and one divisor.
static float4 compute_iou_gradient(float4 box, float4 ground_truth, int iou_type, bool exact) {
  const float2 intersection_size = exact ? fmax(compute_intersection(box, ground_truth), 0.0f)
                                         : compute_intersection(box, ground_truth);
  const float2 hull = compute_enclosure(box, ground_truth);
  const float intersection = compute_area(intersection_size),
              union_area = compute_area(box.hi) + compute_area(ground_truth.hi) - intersection;
  const float2 one = 1.0f, zero = 0.0f;
  const float2 low_in = get_min_corner(box) > get_min_corner(ground_truth) ? one : zero;
  const float2 high_in = get_max_corner(box) < get_max_corner(ground_truth) ? one : zero;
  const float2 low_out = get_min_corner(box) < get_min_corner(ground_truth) ? one : zero;
  const float2 high_out = get_max_corner(box) > get_max_corner(ground_truth) ? one : zero;

  const float4 d_intersection =
      (float4)(high_in - low_in, high_in + low_in) * intersection_size.yxyx;
  const float4 d_union = (float4)(zero, 2.0f * box.wz) - d_intersection;
  const float4 d_hull = (float4)(high_out - low_out, high_out + low_out);
  float4 derivative = 0.0f;
  if (union_area > 0.0f &&
      (iou_type == iou || (intersection_size.x > 0.0f && intersection_size.y > 0.0f)))
    derivative = (union_area * d_intersection - intersection * d_union) / (union_area * union_area);
  if (iou_type == giou)
    derivative +=
        (d_union - union_area / compute_area(hull) * d_hull * hull.yxyx) / compute_area(hull);
  if (exact) derivative.hi *= 0.5f;
  if (iou_type < diou) return derivative;

  const float2 center_offset = ground_truth.lo - box.lo;
  const float diagonal = dot(hull, hull);
  const float2 distance_term = hull * dot(center_offset, center_offset) / (diagonal * diagonal);
  derivative.lo +=
      2.0f * center_offset / diagonal + (exact ? 2.0f : -2.0f) * d_hull.lo * distance_term;
  derivative.hi += d_hull.hi * distance_term;
  if (iou_type == diou) return derivative;

  const float aspect_difference = compute_aspect_difference(box, ground_truth),
              v = 4.0f * M_1_PI_F * M_1_PI_F * aspect_difference * aspect_difference;
  const float weight = v / (1.0f - intersection / union_area + v + 1e-6f) * 8.0f * M_1_PI_F *
                       M_1_PI_F * aspect_difference;
  derivative.hi += weight * (float2)(box.w, -box.z) / (exact ? dot(box.hi, box.hi) : 1.0f);
  return derivative;
}

INLINE float compute_focal_weight(float true_probability) {
  const float p = true_probability + 1e-15f;
  return 0.5f * (1.0f - p) * (1.0f - p - 2.0f * p * log(p));
}
