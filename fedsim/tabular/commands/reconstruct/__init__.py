"""`fedsim table reconstruct`"""
