package io.tensorrelay.tensor;

/// How the ranks' elements are combined.
///
/// On `bool`, a sum is an OR and a product an AND, and there is no average. On `complex64` there
/// are only the sum and the average. An average of integers is their sum, divided and truncated.
public enum ReduceOp {
  SUM,
  PRODUCT,
  MIN,
  MAX,
  AVERAGE
}
