// Runs a kernel on the CPU: its blocks in turn, and their threads as fibers that switch at barriers
// and shuffles. Code that is built with -fsanitize=thread calls the hooks below at each access,
// which check its bounds, its alignment and whether it races. The sanitizer's library is not used.
#include <cstdio>
#include <cstring>
#include <map>
#include <ucontext.h>
#include <unordered_map>

typedef unsigned long long Word;
struct Index { unsigned x; };
// A stack is no power of two, or the tops of all would fall in one set of the processor's cache.
enum { THREADS = 1024, STACK = (256 << 10) + 4416, DONE = -1, NOBODY = -1, SEVERAL = -2 };
struct Use { int block = NOBODY, thread, epoch; };  // an epoch ends at each barrier
struct Cell { Use write, read; bool is_atomic; };

static char stacks[THREADS][STACK], error[200], **shared;
static void *scheduler[5], *fibers[THREADS][5];  // for __builtin_setjmp, which is the quickest
static bool is_started[THREADS], has_paused;
static int threads, stop, epoch, rounds;  // `stop` is where thread 0 has paused
static Word lanes[2][THREADS], *arguments;
static void (*kernel)(Word*);
static std::map<char*, char*> allocations;  // where each starts, by its end
// By their first byte, so a race between accesses of different widths may be missed.
static std::unordered_map<char*, Cell> globals, locals;

extern "C" {
Index threadIdx, blockIdx;
long reads;  // of global memory, by checked code

void allow(char* start, long size) { allocations[start + size] = start; }
void forbid(char* start, long size) { allocations.erase(start + size); }

__attribute__((noinline)) static void jump(void** place) { __builtin_longjmp(place, 1); }
static void fail(const char* what) {
  snprintf(error, sizeof error, "%s, in block %u, thread %u", what, blockIdx.x, threadIdx.x);
  memset(is_started, 0, sizeof is_started);
  jump(scheduler);
}
static void fiber();
__attribute__((noinline)) static void resume(int t) {
  threadIdx.x = t;
  if (t == threads || is_started[t]) jump(t == threads ? scheduler : fibers[t]);
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[t], context.uc_stack.ss_size = STACK, is_started[t] = true;
  makecontext(&context, fiber, 0);
  setcontext(&context);
}
static void pause_at(int here) {
  if (threadIdx.x && here != stop) fail("threads disagree on a barrier or a shuffle");
  stop = here, has_paused = true;
  if (!__builtin_setjmp(fibers[threadIdx.x])) resume(threadIdx.x + 1);
}
static void fiber() {
  for (;;) {
    kernel(arguments);
    if (has_paused) pause_at(DONE);
    else {  // Thread 0 has met no barrier, so the others need no stacks of their own.
      for (stop = DONE; ++threadIdx.x < threads;) kernel(arguments);
      if (!__builtin_setjmp(fibers[0])) jump(scheduler);
    }
  }
}

void barrier(int line) { pause_at(2 * line); }
Word shuffle(Word bits, int mask, int line) {  // Stricter than CUDA: the whole block takes part.
  Word* row = lanes[rounds & 1];
  if (mask >= 32) fail("a shuffle beyond the warp");
  row[threadIdx.x] = bits;
  pause_at(2 * line + 1);
  return row[threadIdx.x ^ mask];
}

static void check_bounds(char* at, long size) {
  auto found = allocations.upper_bound(at);
  if (found == allocations.end() || at < found->second || at + size > found->first)
    fail("an access out of bounds");
}
void atomic(Word* at, Word value, bool is_maximum) {
  check_bounds((char*)at, sizeof *at);
  if (!globals.empty()) {
    Cell& cell = globals[(char*)at];
    if (cell.write.block != NOBODY || cell.read.block != NOBODY) fail("a race with an atomic");
    cell.is_atomic = true;
  }
  *at = !is_maximum ? *at + value : value > *at ? value : *at;
}
static void touch(char* at, long size, bool writes) {
  if (at >= stacks[0] && at < stacks[THREADS - 1] + STACK) return;
  if (at == (char*)&threadIdx || at == (char*)&blockIdx) return;
  bool is_shared = at >= shared[0] && at + size <= shared[1];
  if (!is_shared) check_bounds(at, size), reads += writes ? 0 : size;
  if (size_t(at) % (size < 16 ? size : 16)) fail("a misaligned access");
  Use me{(int)blockIdx.x, (int)threadIdx.x, epoch};
  auto races = [&](Use other) {
    bool is_at_once = other.epoch == epoch && other.thread != me.thread;
    return other.block != NOBODY && (other.block != me.block || is_at_once);
  };
  for (long k = 0; k < size; k += 4) {
    Cell& cell = (is_shared ? locals : globals)[at + k];
    if (races(cell.write) || (writes && races(cell.read)) || cell.is_atomic)
      fail(is_shared ? "a race in shared memory" : "a race in global memory");
    if (is_shared && !writes && cell.write.block == NOBODY) fail("a read of unwritten shared memory");
    if (writes) cell.write = me;
    else if (!races(cell.read)) cell.read = me;
    else (cell.read.block != me.block ? cell.read.block : cell.read.thread) = SEVERAL;
  }
}
#define HOOKS(n) \
  void __tsan_read##n(char* at) { touch(at, n, false); } \
  void __tsan_write##n(char* at) { touch(at, n, true); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
// A whole struct is copied. It need only be aligned as its members are.
void __tsan_read_range(char* at, long n) { for (long k = 0; k < n; k += 4) touch(at + k, 4, false); }
void __tsan_write_range(char* at, long n) { for (long k = 0; k < n; k += 4) touch(at + k, 4, true); }
void __tsan_init() {}

// Each thread in turn runs to its next pause.
__attribute__((noinline)) static void run_round() { if (!__builtin_setjmp(scheduler)) resume(0); }

// Gives what went wrong, or "". `own` holds the ends of the module's shared memory.
const char* launch(void (*entry)(Word*), int blocks, int size, Word* given, char** own) {
  kernel = entry, threads = size, arguments = given, shared = own, error[0] = 0;
  if (!globals.empty()) globals = {};
  for (blockIdx.x = blocks; blockIdx.x--;) {  // the last first, to show up code that counts on an order
    if (!locals.empty()) locals = {};
    for (epoch = has_paused = 0;; rounds++, epoch += stop % 2 == 0) {
      run_round();
      if (error[0]) return error;
      if (stop == DONE) break;
    }
  }
  return error;
}
}
