"""`fedsim synth audit`"""
