// The atomic overloads that CUDA has, and no others: there is no atomicAdd on long long, for one.
// The shim includes this list to declare them, and the core to define them.
#define DEFINE_ORDERED(T)                                \
  DEFINE_ATOMIC(atomicMin, T, value < old ? value : old) \
  DEFINE_ATOMIC(atomicMax, T, value > old ? value : old) \
  DEFINE_ATOMIC(atomicAnd, T, old & value)               \
  DEFINE_ATOMIC(atomicOr, T, old | value)                \
  DEFINE_ATOMIC(atomicXor, T, old ^ value)
#define DEFINE_INTEGER(T)                  \
  DEFINE_ORDERED(T)                        \
  DEFINE_ATOMIC(atomicAdd, T, old + value) \
  DEFINE_ATOMIC(atomicExch, T, value)      \
  DEFINE_CAS(T)

DEFINE_INTEGER(int)
DEFINE_INTEGER(unsigned)
DEFINE_INTEGER(unsigned long long)
DEFINE_ORDERED(long long)
DEFINE_ATOMIC(atomicSub, int, old - value)
DEFINE_ATOMIC(atomicSub, unsigned, old - value)
DEFINE_ATOMIC(atomicInc, unsigned, old >= value ? 0 : old + 1)
DEFINE_ATOMIC(atomicAdd, float, old + value)
DEFINE_ATOMIC(atomicAdd, double, old + value)
DEFINE_ATOMIC(atomicExch, float, value)
DEFINE_CAS(unsigned short)

#undef DEFINE_ORDERED
#undef DEFINE_INTEGER
#undef DEFINE_ATOMIC
#undef DEFINE_CAS
