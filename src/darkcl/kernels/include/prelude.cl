// Macros and functions that every kernel may use. `render_source` puts this file before each
// template.
//
// Layout: tensors are NHWC. A tensor `t` is a pointer argument of that name plus the defines t_TYPE
// (float or half), t_HALF, t_BATCH, t_HEIGHT, t_WIDTH, t_CHANNELS, and, in elements, t_OFFSET,
// t_PIXEL_STRIDE, t_ROW_STRIDE and t_BATCH_STRIDE. Each pixel is padded to a multiple of
// VECTOR_SIZE channels. The padding lanes must be finite, and have no meaning.
//
// Defines, which every program gets:
//   GPU           1 on a GPU, 0 on a CPU
//   NATIVE_MATH   1 if native_exp and native_divide are accurate
//   VECTOR_SIZE   floats in a `floatv`: 8 or 16
//   NVIDIA_ARCH   90 for sm_90, or 0 if the compiler does not accept inline PTX
//
// Defines of an ELEMENTWISE_KERNEL, from `Grid.for_items`:
//   ITEM_COUNT    independent items
//   WORKER_COUNT  work-items in the launch

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)
#define UNROLL _Pragma("unroll")
#define INLINE static inline __attribute__((always_inline))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define ROUND_UP(a, b) (CEIL_DIV(a, b) * (b))
#define IN_RANGE(i, count) ((uint)(i) < (uint)(count))

typedef float float1;
#define FLOAT_VECTOR(width) PASTE(float, width)
typedef FLOAT_VECTOR(VECTOR_SIZE) floatv;

#define INPUT_TENSOR(t) __global const t##_TYPE* restrict t
#define OUTPUT_TENSOR(t) __global t##_TYPE* t
#define INDEX(t, image, y, x) \
  (t##_OFFSET + (image) * t##_BATCH_STRIDE + (y) * t##_ROW_STRIDE + (x) * t##_PIXEL_STRIDE)
// The index of a pixel that is numbered in row-major order.
#define PIXEL_INDEX(t, image, pixel) \
  (t##_ROW_STRIDE == t##_WIDTH * t##_PIXEL_STRIDE \
       ? INDEX(t, image, 0, pixel) \
       : INDEX(t, image, (pixel) / t##_WIDTH, (pixel) % t##_WIDTH))
#define VECTOR_COUNT(t) CEIL_DIV(t##_CHANNELS, VECTOR_SIZE)

// Load or store `width` values as floats, whatever t_TYPE is. `index` is a multiple of `width`.
#define LOAD(width, t, index) PASTE(PASTE(load_, t##_TYPE), width)(t + (index))
#define STORE(width, t, index, value) PASTE(PASTE(store_, t##_TYPE), width)(t + (index), value)

#define load_float1(p) (*(p))
#define store_float1(p, value) (*(p) = (value))
#define load_half1(p) vload_half(0, p)
#define store_half1(p, value) vstore_half(value, 0, p)

#define FLOAT_ACCESS(n) \
  INLINE float##n load_float##n(__global const float* p) { return *(__global const float##n*)p; } \
  INLINE void store_float##n(__global float* p, float##n value) { *(__global float##n*)p = value; }
FLOAT_ACCESS(2)
FLOAT_ACCESS(4)
FLOAT_ACCESS(8)
FLOAT_ACCESS(16)

#if NVIDIA_ARCH
// NVIDIA's vloada_half and vstorea_half move two bytes at a time; 32-bit accesses are much faster.
INLINE float2 unpack2(uint pair) {
  float low, high;
  __asm__("{.reg .f16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h;}"
          : "=f"(low), "=f"(high)
          : "r"(pair));
  return (float2)(low, high);
}
INLINE uint pack2(float2 value) {
  uint pair;
  __asm__("{.reg .f16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h};}"
          : "=r"(pair)
          : "f"(value.x), "f"(value.y));
  return pair;
}
#else
INLINE float2 unpack2(uint pair) { return vload_half2(0, (const half*)&pair); }
INLINE uint pack2(float2 value) {
  uint pair;
  vstore_half2(value, 0, (half*)&pair);
  return pair;
}
#endif
INLINE float4 unpack4(uint2 pairs) { return (float4)(unpack2(pairs.x), unpack2(pairs.y)); }
INLINE float8 unpack8(uint4 pairs) { return (float8)(unpack4(pairs.lo), unpack4(pairs.hi)); }
INLINE uint2 pack4(float4 value) { return (uint2)(pack2(value.lo), pack2(value.hi)); }
INLINE uint4 pack8(float8 value) { return (uint4)(pack4(value.lo), pack4(value.hi)); }

#if NVIDIA_ARCH
#define HALF_ACCESS(n, words) \
  INLINE float##n load_half##n(__global const half* p) { \
    return unpack##n(*(__global const words*)p); \
  } \
  INLINE void store_half##n(__global half* p, float##n value) { \
    *(__global words*)p = pack##n(value); \
  }
#else
#define HALF_ACCESS(n, words) \
  INLINE float##n load_half##n(__global const half* p) { return vloada_half##n(0, p); } \
  INLINE void store_half##n(__global half* p, float##n value) { vstorea_half##n(value, 0, p); }
HALF_ACCESS(16, uint8)
#endif
HALF_ACCESS(2, uint)
HALF_ACCESS(4, uint2)
HALF_ACCESS(8, uint4)

#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define MIN(a, b) ((a) < (b) ? (a) : (b))

// FAST_MAX may drop a NaN. MAX_KEEPING_NAN propagates it, so that a half-precision overflow reaches
// the output.
#if GPU
#define FAST_MAX(a, b) fmax(a, b)
#else
#define FAST_MAX MAX
#endif
#if NVIDIA_ARCH >= 80
#define MAX_KEEPING_NAN(width, a, b) PASTE(max_nan, width)(a, b)
INLINE float max_nan1(float a, float b) {
  __asm__("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#define DEFINE_MAX_NAN(n, half_width) \
  INLINE float##n max_nan##n(float##n a, float##n b) { \
    return (float##n)(max_nan##half_width(a.lo, b.lo), max_nan##half_width(a.hi, b.hi)); \
  }
DEFINE_MAX_NAN(2, 1)
DEFINE_MAX_NAN(4, 2)
DEFINE_MAX_NAN(8, 4)
#else
#define MAX_KEEPING_NAN(width, a, b) (((a) > (b)) | ((a) != (a)) ? (a) : (b))
#endif

// The loop of an ELEMENTWISE_KERNEL: one item per work-item on a GPU, a contiguous range on a CPU.
#if GPU
#define FOR_EACH_ITEM(i) for (uint i = get_global_id(0); i < ITEM_COUNT; i = ITEM_COUNT)
#else
#define FOR_EACH_ITEM(i) \
  for (uint i = (ulong)ITEM_COUNT * get_global_id(0) / WORKER_COUNT, \
            i##_end = (ulong)ITEM_COUNT * (get_global_id(0) + 1) / WORKER_COUNT; \
       i < i##_end; i++)
#endif
#if GPU
#define ELEMENTWISE_KERNEL __kernel
#else
// The hint stops Intel's compiler from building an unused variant, vectorized across work-items.
#define ELEMENTWISE_KERNEL \
  __kernel __attribute__((reqd_work_group_size(1, 1, 1), vec_type_hint(floatv)))
#endif

// Declare image, y, x and channel for item i, where an item is `width` channels of one pixel of t.
#define DECLARE_COORDINATES(t, width, i) \
  const int channel = (i) % CEIL_DIV(t##_CHANNELS, width) * (width), \
            x = (i) / CEIL_DIV(t##_CHANNELS, width) % t##_WIDTH, \
            y = (i) / (CEIL_DIV(t##_CHANNELS, width) * t##_WIDTH) % t##_HEIGHT, \
            image = (i) / (CEIL_DIV(t##_CHANNELS, width) * t##_WIDTH * t##_HEIGHT)
