"""A program of `nn` ops in Python: its values, builders and analyses, and its printer."""
