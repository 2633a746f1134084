"""From the values of a column to integer codes, and the labels that those stand for."""
