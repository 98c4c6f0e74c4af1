// NVIDIA's m16n8k16 tensor-core instruction, as inline PTX. sm_75 has only m16n8k8, which is issued
// twice.
//
// Defines: those of interface.cl, and NVIDIA_ARCH of at least 75.
#include "matrix/nvidia_common.cl"

INLINE float4 mma_m16n8k16(float4 c, uint4 a, uint2 b) {
  float c0 = c.x, c1 = c.y, c2 = c.z, c3 = c.w;
  __asm__ volatile(
#if NVIDIA_ARCH >= 80
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
#else
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
      "{%0,%1,%2,%3}, {%4,%5}, {%8}, {%0,%1,%2,%3};"
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
      "{%0,%1,%2,%3}, {%6,%7}, {%9}, {%0,%1,%2,%3};"
#endif
      : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
  return (float4)(c0, c1, c2, c3);
}

INLINE uint4 ldmatrix_x4_trans(__local const uint4* row) {
  uint m0, m1, m2, m3;
  __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                   : "=r"(m0), "=r"(m1), "=r"(m2), "=r"(m3)
                   : "r"((uint)(size_t)row)
                   : "memory");
  return (uint4)(m0, m1, m2, m3);
}
