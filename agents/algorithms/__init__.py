"""The learning algorithms: one `AlgorithmSpec` module for each, listed in `agents/algorithm_names.py`.

A spec imports PyTorch and Tianshou only in `build`. Its update rule, if it is not Tianshou's, is in `*_update.py`.
"""
