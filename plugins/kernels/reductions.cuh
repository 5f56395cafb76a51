// The arithmetic: what each type accumulates in, and each reduction plainly and atomically.
#pragma once

#include <cmath>
#include <type_traits>

#include "layout.h"
#include "platform.h"

namespace trtscatter {

template <class T>
using Accumulator = std::conditional_t<std::is_integral_v<T>, T, float>;

template <class T, int V>
struct alignas(sizeof(T) * V) Pack {
  T at[V];
};

template <class To, class From>
TRTSCATTER_DEVICE To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// The integer types that CUDA's atomics take. Unsigned arithmetic also wraps, as PyTorch's integers do.
template <class A>
using Unsigned = std::conditional_t<sizeof(A) == 8, unsigned long long, unsigned>;
template <class A>
using Signed = std::conditional_t<sizeof(A) == 8, long long, int>;
template <class A>
using Wrapping = std::conditional_t<std::is_integral_v<A>, Unsigned<A>, A>;

// In each reduction, atomic(target, value, guess) takes a value that the target once held, or the identity, and
// guess(target) reads one from global memory. Shared memory is never read so: racecheck would call it a race.
struct Add {
  template <class A>
  static TRTSCATTER_DEVICE A identity() {
    return static_cast<A>(-0.0f);  // +0 would turn an untouched -0 into +0
  }
  template <class A>
  static TRTSCATTER_DEVICE A combine(A a, A b) {
    return static_cast<A>(static_cast<Wrapping<A>>(a) + static_cast<Wrapping<A>>(b));
  }
  template <class A>
  static TRTSCATTER_DEVICE A guess(const A*) {
    return identity<A>();
  }
  template <class A>
  static TRTSCATTER_DEVICE void atomic(A* target, A value, A) {
    atomicAdd(reinterpret_cast<Wrapping<A>*>(target), static_cast<Wrapping<A>>(value));
  }
  static TRTSCATTER_DEVICE void atomic4(float* target, const float (&values)[4]) { atomic_add4(target, values); }
};

struct Mul {
  template <class A>
  static TRTSCATTER_DEVICE A identity() {
    return 1;
  }
  template <class A>
  static TRTSCATTER_DEVICE A combine(A a, A b) {
    return static_cast<A>(static_cast<Wrapping<A>>(a) * static_cast<Wrapping<A>>(b));
  }
  template <class A>
  static TRTSCATTER_DEVICE A guess(const A* target) {
    return peek(target);
  }
  template <class A>
  static TRTSCATTER_DEVICE void atomic(A* target, A value, A guess) {
    auto* bits = reinterpret_cast<Unsigned<A>*>(target);
    Unsigned<A> seen = bit_cast<Unsigned<A>>(guess), expected;
    do {
      expected = seen;
      seen = atomicCAS(bits, expected, bit_cast<Unsigned<A>>(combine(bit_cast<A>(expected), value)));
    } while (seen != expected);
  }
  static TRTSCATTER_DEVICE void atomic4(float* target, const float (&values)[4]) {
    TRTSCATTER_UNROLL
    for (int v = 0; v < 4; ++v) atomic(target + v, values[v], guess(target + v));
  }
};

// max and min. NaN wins, -0 is below +0 and every new NaN has the same bits, so that order cannot show.
template <bool kMax>
struct Extreme {
  static constexpr unsigned kNan = kMax ? 0x7fffffffu : 0xffffffffu;  // also the extreme among all bit patterns

  template <class A>
  static TRTSCATTER_DEVICE A identity() {
    if constexpr (std::is_integral_v<A>) {
      constexpr A kHighest = static_cast<A>(~Unsigned<A>{0} >> 1);
      return kMax ? -kHighest - 1 : kHighest;
    } else {
      return bit_cast<float>(kMax ? 0xff800000u : 0x7f800000u);
    }
  }

  template <class A>
  static TRTSCATTER_DEVICE A combine(A held, A value) {
    if constexpr (std::is_integral_v<A>) {
      return (kMax ? value > held : value < held) ? value : held;
    } else {
      if (value != value) value = bit_cast<float>(kNan);
      return held == held && (kMax ? rank(value) > rank(held) : rank(value) < rank(held)) ? value : held;
    }
  }

  template <class A>
  static TRTSCATTER_DEVICE A guess(const A* target) {
    return peek(target);
  }

  // The target only moves one way, so a stale `held` costs an atomic and nothing else. A NaN of the data's own is
  // there from the start, and must be passed as `held`, so that every thread leaves it.
  template <class A>
  static TRTSCATTER_DEVICE void atomic(A* target, A value, A held) {
    const auto bits = bit_cast<Signed<A>>(combine(held, value));
    if (bits == bit_cast<Signed<A>>(held)) return;
    // There is no float atomic. Positive floats order like signed integers, negative ones against unsigned ones.
    if (std::is_integral_v<A> || bits >= 0) {
      auto* word = reinterpret_cast<Signed<A>*>(target);
      kMax ? atomicMax(word, bits) : atomicMin(word, bits);
    } else {
      auto* word = reinterpret_cast<Unsigned<A>*>(target);
      kMax ? atomicMin(word, static_cast<Unsigned<A>>(bits)) : atomicMax(word, static_cast<Unsigned<A>>(bits));
    }
  }

  static TRTSCATTER_DEVICE void atomic4(float* target, const float (&values)[4]) {
    float held[4];
    peek4(target, held);
    TRTSCATTER_UNROLL
    for (int v = 0; v < 4; ++v) atomic(target + v, values[v], held[v]);
  }

 private:
  static TRTSCATTER_DEVICE int rank(float value) {
    const int bits = bit_cast<int>(value);
    return bits < 0 ? bits ^ 0x7fffffff : bits;
  }
};

// Calls body(Op{}). Branching inside a kernel, the same way in every thread, quarters the kernels to compile.
template <class Body>
TRTSCATTER_DEVICE void with_op(int32_t reduction, Body body) {
  switch (reduction) {
    case TRTSCATTER_MUL: return body(Mul{});
    case TRTSCATTER_MAX: return body(Extreme<true>{});
    case TRTSCATTER_MIN: return body(Extreme<false>{});
    default: return body(Add{});
  }
}

template <class A, int V>
TRTSCATTER_DEVICE Pack<A, V> identity(int32_t reduction) {
  Pack<A, V> pack;
  with_op(reduction, [&](auto op) {
    TRTSCATTER_UNROLL
    for (int v = 0; v < V; ++v) pack.at[v] = op.template identity<A>();
  });
  return pack;
}

template <class T, int V>
TRTSCATTER_DEVICE Pack<Accumulator<T>, V> widen(const Pack<T, V>& pack) {
  Pack<Accumulator<T>, V> wide;
  TRTSCATTER_UNROLL
  for (int v = 0; v < V; ++v) wide.at[v] = static_cast<Accumulator<T>>(pack.at[v]);
  return wide;
}

template <class Op, class A, int V>
TRTSCATTER_DEVICE void absorb(Op op, Pack<A, V>& total, const Pack<A, V>& values) {
  TRTSCATTER_UNROLL
  for (int v = 0; v < V; ++v) total.at[v] = op.combine(total.at[v], values.at[v]);
}

template <class A>
TRTSCATTER_DEVICE A mean(A sum, int64_t count) {
  if constexpr (std::is_integral_v<A>) {
    const int64_t quotient = sum / count;
    return static_cast<A>(quotient - (quotient * count > sum));
  } else {
    return sum / static_cast<float>(count);
  }
}

}  // namespace trtscatter
