"""Standard operators in the forms that each TensorRT reads rightly. `passes/restating.py` applies them."""
