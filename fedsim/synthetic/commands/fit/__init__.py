"""`fedsim synth fit`"""
