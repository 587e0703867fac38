"""All numba and SIMD code of LVQ. No module here imports an estimator or a solver.

In dependency order:

    jit, views, simd                   compilation options, and the array and vector types of the kernels
    layout                             the padded buffers
    linalg, cost, projections          arithmetic that several kernels share
    chunked, rowwise, online, adam     the kernels
    unpadded                           two kernels on ordinary arrays
    passes                             entry points that iterate over a data set
    engine                             the Python side, which owns the buffers and partitions the rows
"""
