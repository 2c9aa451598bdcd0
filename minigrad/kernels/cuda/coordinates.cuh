// The kernels of coordinates.py, which fills in the three words in capitals for each rank.

// A bit for each of this thread's 16 cells.
DEVICE unsigned bits(const char* mask, unsigned size) {
  unsigned first = (blockIdx.x * THREADS + threadIdx.x) * 16, found = 0;
  if (first + 16 <= size) {
    auto cells = *(Run<char, 16>*)(mask + first);
    EACH(k, 16) found |= (cells.v[k] != 0) << k;
  } else for (unsigned k = 0; first + k < size; k++) found |= (mask[first + k] != 0) << k;
  return found;
}
extern "C" __global__ void count(char* mask, Word size, unsigned* counts, unsigned* seen) {
  __shared__ unsigned warps[8];
  unsigned total;
  sum_before(__popc(bits(mask, size)), total, warps);
  if (!threadIdx.x) counts[blockIdx.x] = seen[blockIdx.x] = total;
}
extern "C" __global__ void fill(char* mask, Word size, unsigned* counts, Word* out, AXES) {
  __shared__ unsigned warps[16];
  __shared__ unsigned short cells[16 * THREADS];
  unsigned t = threadIdx.x, found = bits(mask, size), start = 0, total;
  for (unsigned k = t; k < blockIdx.x; k += THREADS) start += counts[k];
  sum_before(start, start, warps);
  unsigned at = sum_before(__popc(found), total, warps + 8);
  EACH(k, 16) if (found >> k & 1) cells[at++] = t * 16 + k;
  __syncthreads();
  Word sizes[] = {SIZES};
  for (unsigned k = t; k < RANK * total; k += THREADS) {  // neighbouring threads write neighbours
    unsigned rest = blockIdx.x * 16 * THREADS + cells[k / RANK], found = 0;
    EACH(j, RANK) {
      unsigned axis = RANK - 1 - j, n = sizes[axis];
      if (axis == k % RANK) found = axis ? rest % n : rest;
      rest /= n;
    }
    out[(Word)RANK * start + k] = found;
  }
}
