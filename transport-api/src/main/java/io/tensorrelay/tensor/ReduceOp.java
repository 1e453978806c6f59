package io.tensorrelay.tensor;

/// How the ranks' elements are combined.
///
/// On `bool`, a sum is an OR and a product an AND, and there is no average. On `complex64` there
/// are only the sum and the average. An average of integers is their sum, divided and truncated.
///
/// Sum, product, min, max and average work on 8, 32 and 64-bit integers and on `float8_e4m3fn`,
/// `float8_e5m2` and wider floats. The `host` back end rounds once, so its last bits may differ
/// from NCCL's. It averages integers exactly, rounding toward zero.
///
/// `nccl` refuses two kinds of reduction: an average of integers over several ranks, since NCCL
/// divides a sum that may have wrapped, and 8-bit floats below compute capability 9.0 or NCCL
/// 2.24.3.
public enum ReduceOp {
  SUM,
  PRODUCT,
  MIN,
  MAX,
  AVERAGE
}
