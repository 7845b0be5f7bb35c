"""The default network as machine code for a CPU. The modules of `nn` define what it computes."""
