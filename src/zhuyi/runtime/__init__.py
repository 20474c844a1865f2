"""The runtime under the models: devices, threads, processes, kernels, CUDA graphs and random numbers."""
