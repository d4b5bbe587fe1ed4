"""`fedsim table link`"""
