"""What users pass (arrays, frames, groups, weights, labels, parameters), checked and made flat."""
