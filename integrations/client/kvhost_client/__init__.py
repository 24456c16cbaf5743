"""kvhost's process, as the adapters for vLLM, LMCache and SGLang see it. It imports no engine.

settings.py says how to start it, child.py talks to it, keeper.py restarts it and metrics.py reports on it.
client.py puts those behind lookup, load and store, for LMCache and SGLang. Their bytes cross in their own
pools (pools.py) or in staging.py, calls.py keeps each call's time, and receipts.py tells what each prompt got.
"""
