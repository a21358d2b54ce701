"""The fusion models that the paper compares with, at the MMSA toolkit's settings for CMU-MOSI."""
