"""From loops to machine code, by way of LLVM's text form.

Every size and stride is a constant in the code, so equal loops share one function.
"""
