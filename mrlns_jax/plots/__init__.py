"""The pictures of MRLNS, which notebooks and reports share."""
