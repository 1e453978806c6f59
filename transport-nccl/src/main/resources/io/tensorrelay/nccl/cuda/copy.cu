// The copy kernels. The driver compiles copy.ptx, which is made from this file with
//   nvcc -ptx -arch=compute_75 -o - copy.cu | sed '/^\/\//d; s/^\.version .*/.version 7.0/' > copy.ptx
// The lower version lets drivers older than the toolkit load it. Kernels.java mirrors the structs.

typedef unsigned long long u64;

constexpr unsigned BLOCK_BYTES = 32 << 10;
constexpr unsigned THREADS = 256;
constexpr unsigned WARP = 32;

template <typename Word>
__device__ unsigned copy_words(u64 to, u64 from, unsigned bytes, unsigned lane, unsigned lanes) {
  Word* __restrict__ out = reinterpret_cast<Word*>(to);
  const Word* __restrict__ in = reinterpret_cast<const Word*>(from);
  unsigned words = bytes / sizeof(Word);
  unsigned i = lane;
  // Four loads in flight for each thread, or the memory's latency sets the rate.
  for (; i + 3 * lanes < words; i += 4 * lanes) {
    Word a = in[i], b = in[i + lanes], c = in[i + 2 * lanes], d = in[i + 3 * lanes];
    out[i] = a, out[i + lanes] = b, out[i + 2 * lanes] = c, out[i + 3 * lanes] = d;
  }
#pragma unroll 1
  for (; i < words; i += lanes) {
    out[i] = in[i];
  }
  return words * sizeof(Word);
}

__device__ void copy_piece(u64 to, u64 from, unsigned bytes, unsigned lane, unsigned lanes) {
  unsigned done = 0;
  if ((to | from) % 16 == 0) {
    done = copy_words<uint4>(to, from, bytes, lane, lanes);
  } else if ((to | from) % 4 == 0) {
    done = copy_words<unsigned>(to, from, bytes, lane, lanes);
  }
  copy_words<unsigned char>(to + done, from + done, bytes - done, lane, lanes);
}

struct Copy {
  u64 to, from, bytes;
};

struct Batch {
  Copy copies[64];
};

// Block (x, y) takes the y-th 32 KiB of the x-th copy.
extern "C" __global__ void __launch_bounds__(THREADS) copy_batch(const Batch batch) {
  Copy copy = batch.copies[blockIdx.x];
  u64 start = u64(blockIdx.y) * BLOCK_BYTES;
  if (start < copy.bytes) {
    unsigned bytes = min(copy.bytes - start, u64(BLOCK_BYTES));
    copy_piece(copy.to + start, copy.from + start, bytes, threadIdx.x, THREADS);
  }
}

// Run r starts at base + unit * (index ? index[r] : r). The bytes begin `skip` into the first.
struct Runs {
  u64 base, run, unit, skip;
  const int* index;
};

struct Scatter {
  Runs to, from;
  u64 bytes;
};

// Finds a byte, and lowers `room` to what is left of its run.
__device__ u64 locate(const Runs& runs, u64 position, u64& room) {
  u64 run = (runs.skip + position) / runs.run;
  u64 within = runs.skip + position - run * runs.run;
  room = min(room, runs.run - within);
  return runs.base + runs.unit * (runs.index ? runs.index[run] : run) + within;
}

// Each warp takes 4 KiB of the tensor, wherever they lie on either side.
extern "C" __global__ void __launch_bounds__(THREADS) copy_runs(const Scatter copy) {
  constexpr unsigned WARP_BYTES = BLOCK_BYTES / (THREADS / WARP);
  u64 position = u64(blockIdx.x) * BLOCK_BYTES + threadIdx.x / WARP * WARP_BYTES;
  u64 end = min(position + WARP_BYTES, copy.bytes);
  while (position < end) {
    u64 bytes = end - position;
    u64 to = locate(copy.to, position, bytes);
    u64 from = locate(copy.from, position, bytes);
    copy_piece(to, from, bytes, threadIdx.x % WARP, WARP);
    position += bytes;
  }
}
