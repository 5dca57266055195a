"""The DAG: generate, intervene, select."""
