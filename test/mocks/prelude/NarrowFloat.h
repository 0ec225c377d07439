#ifndef DISTOPT_TEST_MOCKS_PRELUDE_NARROWFLOAT_H
#define DISTOPT_TEST_MOCKS_PRELUDE_NARROWFLOAT_H

/// A 16-bit float, which the functions `Widen` and `Narrow` of the kernels'
/// services convert. Like NVIDIA's types, it converts to and from `float`
/// implicitly.
template <auto Widen, auto Narrow>
struct DistoptNarrowFloat {
  unsigned short bits;

  DistoptNarrowFloat() = default;
  DistoptNarrowFloat(float value) : bits((distoptServices.*Narrow)(value)) {}
  operator float() const { return (distoptServices.*Widen)(bits); }
};

#endif // DISTOPT_TEST_MOCKS_PRELUDE_NARROWFLOAT_H
