// Operations across the lanes of one `floatv`.
//
// Defines: none.

INLINE float sum_lanes(floatv value) {
#if VECTOR_SIZE == 16
  const float8 sum8 = value.lo + value.hi;
#else
  const float8 sum8 = value;
#endif
  const float4 sum4 = sum8.lo + sum8.hi;
  return (sum4.x + sum4.y) + (sum4.z + sum4.w);
}

INLINE float max_lanes(floatv value) {
#if VECTOR_SIZE == 16
  const float8 max8 = FAST_MAX(value.lo, value.hi);
#else
  const float8 max8 = value;
#endif
  const float4 max4 = FAST_MAX(max8.lo, max8.hi);
  const float2 max2 = FAST_MAX(max4.lo, max4.hi);
  return FAST_MAX(max2.x, max2.y);
}

#if VECTOR_SIZE == 16
#define LANE_INDICES (int16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
#else
#define LANE_INDICES (int8)(0, 1, 2, 3, 4, 5, 6, 7)
#endif

// Zero the lanes from `channel_count` on. Lane 0 holds `first_channel`.
INLINE floatv zero_padding_lanes(floatv value, int first_channel, int channel_count) {
  return LANE_INDICES < channel_count - first_channel ? value : (floatv)0.0f;
}
