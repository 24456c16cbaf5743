"""A platform plugin under which vLLM's CUDA wheel serves a small model on an x86 CPU.

The server, scheduler, block manager, model code and offloading stay vLLM's own. Only the compiled
kernels, which that wheel lacks for a CPU, and the copy between device and host are replaced.
It is a test rig: it has no speculative decoding, quantisation or MLA, and of recurrent layers only short convolutions.
"""


def platform_class() -> str:
    return "kvhost_vllm_cpu.platform.EagerCpuPlatform"
