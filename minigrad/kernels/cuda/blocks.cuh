// What generated loops are built from. Every block has 256 threads, so any loops can share a kernel.
#define DEVICE __device__ __forceinline__
#define EACH(i, n) _Pragma("unroll") for (int i = 0; i < (n); i++)
constexpr int THREADS = 256;
typedef unsigned long long Word;

// Neighbouring values that move in one instruction.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Run { T v[N]; };

// A kernel's argument is an address or, with bit 62 set, an entry of `table` and an offset from it.
template <class T> DEVICE T* locate(const long long* table, long long at) {
  at = at >> 62 ? table[at >> 40 & 0x3fffff] + (at & 0xffffffffff) : at;
  return (T*)__cvta_global_to_generic(at);  // so the compiler knows that it is not shared memory
}

// A sum, and what rounding has dropped from it: nearly a double's digits, which most cards add slowly.
struct Compensated {
  float sum, dropped;
  DEVICE Compensated operator+(Compensated other) const {
    float total = sum + other.sum, part = total - sum;
    float rest = (sum - (total - part)) + (other.sum - part) + dropped + other.dropped;
    if (total - total != 0) return {total, 0};  // It is not finite.
    return {total + rest, rest - (total + rest - total)};
  }
  template <class T> DEVICE T as() const { return (T)sum + (T)dropped; }
};

template <class T> DEVICE T exchange(T x, int mask) { return __shfl_xor_sync(~0u, +x, mask); }
DEVICE Compensated exchange(Compensated x, int mask) {
  return {exchange(x.sum, mask), exchange(x.dropped, mask)};
}

// LANES threads, STEP apart, each hold a part of one result. The first of them gets the whole.
template <int LANES, int STEP, class T, class Join> DEVICE T across(T x, char* shared, Join join) {
  constexpr int WARPS_APART = STEP < 32 ? 32 : STEP;
  EACH(k, 5) if (STEP << k < 32 && 1 << k < LANES) x = join(x, exchange(x, STEP << k));
  if (STEP * LANES > WARPS_APART) {
    T* parts = (T*)shared + threadIdx.x;
    *parts = x;
    __syncthreads();
    if (threadIdx.x / STEP % LANES == 0)
      EACH(k, STEP * LANES / WARPS_APART - 1) x = join(x, parts[(k + 1) * WARPS_APART]);
    __syncthreads();
  }
  return x;
}

// The sum of `x` over the threads before this one. `total` gets that over all. `warps` has 8 cells.
DEVICE unsigned sum_before(unsigned x, unsigned& total, unsigned* warps) {
  unsigned t = threadIdx.x, before = 0;
  EACH(k, 5) {
    unsigned other = exchange(x, 1 << k);
    before += t >> k & 1 ? other : 0;
    x += other;
  }
  if (t % 32 == 0) warps[t / 32] = x;
  __syncthreads();
  total = 0;
  EACH(k, 8) total += warps[k], before += k < t / 32 ? warps[k] : 0;
  return before;
}

// One factor's part of a tile: WIDTH lines of DEPTH values, of which a thread multiplies OWN lines.
// In shared memory it lies as it does in global memory: ALONG the sum, or across it.
template <class T, int WIDTH_, int DEPTH_, int OWN_, bool ALONG, int V> struct Factor {
  static constexpr int WIDTH = WIDTH_, DEPTH = DEPTH_, OWN = OWN_, PEERS = WIDTH / OWN;
  static constexpr int LENGTH = ALONG ? DEPTH : WIDTH, PITCH = LENGTH + 4, RUNS = WIDTH * DEPTH / V;
  static constexpr int CELLS = WIDTH * DEPTH / LENGTH * PITCH, LOADS = (RUNS - 1) / THREADS + 1;
  Run<T, V> next[LOADS];  // on their way, while the last ones are multiplied

  template <class Load> DEVICE void fetch(Load load, unsigned start) {
    EACH(j, LOADS) {
      unsigned e = j * THREADS + threadIdx.x, x = e % (LENGTH / V) * V, y = e / (LENGTH / V);
      if (e < RUNS) next[j] = load(ALONG ? y : x, start + (ALONG ? x : y));
    }
  }
  DEVICE void put(T* tile) {
    EACH(j, LOADS) {
      unsigned e = j * THREADS + threadIdx.x, x = e % (LENGTH / V) * V, y = e / (LENGTH / V);
      if (e < RUNS) *(Run<T, V>*)&tile[y * PITCH + x] = next[j];
    }
  }
  DEVICE static unsigned line(unsigned peer, int i) {
    return ALONG ? peer + i * PEERS : (peer + i / 4 * PEERS) * 4 + i % 4;
  }
  DEVICE static void take(T* tile, unsigned peer, unsigned k, T (&own)[OWN][4]) {
    EACH(i, OWN) {
      unsigned at = ALONG ? line(peer, i) * PITCH + k : (k + i % 4) * PITCH + line(peer, i / 4 * 4);
      Run<T, 4> run = *(Run<T, 4>*)&tile[at];
      EACH(c, 4) own[ALONG ? i : i / 4 * 4 + c][ALONG ? c : i % 4] = run.v[c];
    }
  }
};

// One tile of a product. `a(row, k)` and `b(column, k)` load, and `finish(row, column, sum)` stores.
// Threads that the tile's cells leave over take other slices of the sum.
template <class T, class A, class B, unsigned DEPTH, class LoadA, class LoadB, class Finish>
DEVICE void tile(char* shared, LoadA a, LoadB b, Finish finish) {
  constexpr int SLICES = THREADS / (A::PEERS * B::PEERS), BAND = 4 * A::PEERS;
  constexpr int PITCH = B::WIDTH + (SLICES < 8);
  unsigned t = threadIdx.x, row = t / B::PEERS % A::PEERS, column = t % B::PEERS;
  unsigned slice = t / (A::PEERS * B::PEERS);
  T sums[A::OWN][B::OWN] = {}, *first = (T*)shared, *second = first + A::CELLS;
  A left;
  B right;
  left.fetch(a, 0), right.fetch(b, 0);
#pragma unroll 1
  for (unsigned start = A::DEPTH; start < DEPTH + A::DEPTH; start += A::DEPTH) {
    left.put(first), right.put(second);
    __syncthreads();
    if (start < DEPTH) left.fetch(a, start), right.fetch(b, start);
    EACH(q, A::DEPTH / 4 / SLICES) {
      T x[A::OWN][4], y[B::OWN][4];
      A::take(first, row, (q * SLICES + slice) * 4, x);
      B::take(second, column, (q * SLICES + slice) * 4, y);
      EACH(c, 4) EACH(i, A::OWN) EACH(j, B::OWN) sums[i][j] = fma(x[i][c], y[j][c], sums[i][j]);
    }
    __syncthreads();
  }
  EACH(h, A::OWN / 4) {  // a band of rows at a time passes through shared memory, to be stored in order
    EACH(i, 4) EACH(j, B::OWN)
      first[(slice * BAND + A::line(row, i)) * PITCH + B::line(column, j)] = sums[4 * h + i][j];
    __syncthreads();
#pragma unroll 4
    for (unsigned e = t; e < BAND * B::WIDTH; e += THREADS) {
      T sum = 0;
      EACH(q, SLICES) sum += first[(q * BAND + e / B::WIDTH) * PITCH + e % B::WIDTH];
      finish(h * BAND + e / B::WIDTH, e % B::WIDTH, sum);
    }
    __syncthreads();
  }
}

// The same for 256 rows, one for each thread. Only those that are open are gathered into tiles.
template <class T, class A, class B, unsigned DEPTH, class LoadA, class LoadB, class Finish>
DEVICE void gated_tiles(char* shared, LoadA a, LoadB b, Finish finish, bool is_open) {
  unsigned t = threadIdx.x, open, *rows = (unsigned*)shared + 8;
  unsigned before = sum_before(is_open, open, (unsigned*)shared);
  rows[is_open ? before : open + t - before] = t;
  __syncthreads();
  for (unsigned done = 0; done < open; done += A::WIDTH) {
    auto load = [&](unsigned i, unsigned k) { return a(rows[done + i < open ? done + i : 0], k); };
    auto end = [&](unsigned i, unsigned j, T x) { if (done + i < open) finish(rows[done + i], j, x); };
    tile<T, A, B, DEPTH>((char*)(rows + THREADS), load, b, end);
  }
  for (unsigned e = open * B::WIDTH + t; e < THREADS * B::WIDTH; e += THREADS)
    finish(rows[e / B::WIDTH], e % B::WIDTH, (T)0);
}
