"""`mrlns_plus`: experts on each modality and on all, fused by what they do on rows they have not seen."""
