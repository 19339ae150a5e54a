"""Functions that implement one interface, among which `select-implementation` chooses.

declarations   what their `api_*` attributes say
choosing       which of them a call should run
retargeting    pointing a call at another function
"""
