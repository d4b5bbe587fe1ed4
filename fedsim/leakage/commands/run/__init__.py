"""`fedsim run`"""
