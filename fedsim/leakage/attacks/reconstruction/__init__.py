"""Methods that rebuild records from one observed sum. `methods.py` lists them."""
