"""The judge: what each TensorRT refuses or misreads (`table.py`), held against every node (`judge.py`)."""
