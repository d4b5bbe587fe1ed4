"""`fedsim model memorize`"""
