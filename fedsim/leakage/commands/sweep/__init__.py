"""`fedsim sweep`"""
