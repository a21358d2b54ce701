"""The published fusion models that MRLNS is compared with, at their settings for CMU-MOSI."""
