"""Hugging Face's folders of weights, read and written a part of a tensor at a time.

transformers and PEFT decide what each file holds. Their code runs on `lazy` tensors, which have no
values, so its renamings and conversions cost nothing until a part of a result is read.
"""
