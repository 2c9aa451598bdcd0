// What CUDA C needs in order to compile as C++. runtime.cpp runs it. No header is read, to be quick.
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __cvta_global_to_generic(x) (x)
#define __align__(n) __attribute__((aligned(n)))
#define __shared__ static __attribute__((section("shared")))
#define HIDDEN __attribute__((weak, visibility("hidden")))
#define UNARY(name) float name##f(float); double name(double);
struct Index { unsigned x; };
typedef unsigned long long Word;
extern "C" {
extern Index threadIdx, blockIdx;
extern char __start_shared[] HIDDEN, __stop_shared[] HIDDEN;
void barrier(int line);
Word shuffle(Word bits, int mask, int line);
void atomic(Word* at, Word value, bool is_maximum);
UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(logb) UNARY(tanh) UNARY(sqrt)
UNARY(sin) UNARY(cos) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(fabs) UNARY(erfc)
float powf(float, float), ldexpf(float, int);
double pow(double, double), ldexp(double, int), fma(double, double, double);
}
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
template <class To, class From> To bits_as(From x) {
  To y = {};
  __builtin_memcpy(&y, &x, sizeof x < sizeof y ? sizeof x : sizeof y);
  return y;
}
#define __int_as_float(x) bits_as<float>(x)
#define __longlong_as_double(x) bits_as<double>(x)
#define __popc __builtin_popcount
#define __syncthreads() barrier(__LINE__)
#define __shfl_xor_sync(all, x, mask) bits_as<decltype(x)>(shuffle(bits_as<Word>(x), mask, __LINE__))
// There are none for floats, whose sum would depend on the order of the threads.
inline void atomicAdd(Word* at, Word x) { atomic(at, x, false); }
inline void atomicMax(Word* at, Word x) { atomic(at, x, true); }
