"""A made-up retailer, and the right answers about it.

It imports nothing of the pipeline. Its money is whole numbers of ten-thousandths, and its answers
come from what it meant to write, never from reading the files back.
"""
